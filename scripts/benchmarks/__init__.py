"""The benchmarks of scripts/bench. Each is a function that yields its figures."""
