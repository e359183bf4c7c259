"""The method "smooth": a fit to all the samples, tightened until the exact constraint holds."""
