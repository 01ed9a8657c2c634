"""Turns an API's model and annotations into the C of its tracer. Runs at build time only."""
