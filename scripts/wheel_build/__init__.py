"""The steps of scripts/build-wheel. They use only the standard library."""
