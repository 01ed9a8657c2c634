"""Performance models: peak rates, and the roofline."""
