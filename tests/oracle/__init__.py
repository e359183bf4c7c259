"""Random small models, solved by ccopt and judged by an oracle that shares no code with it."""
