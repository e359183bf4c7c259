"""Each benchmark problem, written with ccopt and written by hand.

The two versions share their host model. Those by hand are vectorised, and add variables where
that keeps the sample rows sparse.
"""
