"""Hardware counters, decoded into metrics."""
