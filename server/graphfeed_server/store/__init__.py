"""Samples in, flat arrays and packs out, with nothing changed. `graphfeed_common.store` describes the result."""
