"""Importers for the traces of upstream's iprof. Only ``ingest`` uses them."""
