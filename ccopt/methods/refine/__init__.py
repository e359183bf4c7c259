"""Certified local search on the exact constraint."""
