"""The algorithms: row generation, local search, exact search and radius calibration."""
