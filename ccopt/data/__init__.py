"""Samples, the ball, events, errors and tolerances."""
