"""Defines the data that the layers exchange: the tables' schemas, batches, totals and row names."""
