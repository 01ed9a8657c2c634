"""Computes the series that the HTML report plots. ``curves`` runs the other modules over the batches."""
