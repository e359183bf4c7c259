"""Choosing the radius of a fitted decision, by cross-fitting."""
