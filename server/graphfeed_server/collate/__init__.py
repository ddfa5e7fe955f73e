"""Rows of a store in, one batch's bytes out."""
