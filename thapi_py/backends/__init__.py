"""Importers, which turn the reader's records into table rows. There is one module per API.

An API's module says which results are errors, and reads the events that only that API has. ``commands``,
``shared`` and ``regions`` read the events that our tracers have in common. ``ingest`` runs the importers.
"""
