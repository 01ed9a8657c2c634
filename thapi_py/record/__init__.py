"""Runs a program under an LTTng session of its own. Imports nothing heavy."""
