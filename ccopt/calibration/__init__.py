"""Choosing the radius by an order statistic, a holdout or cross-validation."""
