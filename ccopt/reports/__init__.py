"""Render plain records as HTML, text and JSON. Nothing here solves."""
