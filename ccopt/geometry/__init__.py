"""Events, distances to failure, and the tail of the samples nearest to it."""
