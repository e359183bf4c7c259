"""Samples and their labels, the ball, errors and tolerances."""
