"""The built-in solvers, and the adapter for those that a user names."""
