"""One large graph: from a step's seeds to the bytes of their sampled neighbourhood."""
