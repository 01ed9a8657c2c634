"""The tables' schemas, and the names of their rows."""
