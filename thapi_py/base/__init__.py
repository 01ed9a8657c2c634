"""What every layer may use. Nothing here imports Polars."""
