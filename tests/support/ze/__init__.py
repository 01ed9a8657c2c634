"""Helpers for the tests of Level Zero."""
