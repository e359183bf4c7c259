"""`Result`, and the one `solve` that both front ends call."""
