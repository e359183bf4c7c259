"""The neutral sparse model: a host, and chance rows in factored form."""
