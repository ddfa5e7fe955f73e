"""Samples in, flat arrays out. `load.py` runs the steps, and `schema.py` describes the result."""
