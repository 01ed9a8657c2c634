"""A roofline as text and as a plot."""
