"""Readers. Each turns one kind of source into samples, and hands them to a sink."""
