"""A step's samples in, one batch's bytes out."""
