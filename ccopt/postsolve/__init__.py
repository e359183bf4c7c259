"""What the ball does to a fixed event. NumPy and SciPy only."""
