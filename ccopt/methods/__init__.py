"""The algorithms: row generation, local search, exact search and the certificate."""
