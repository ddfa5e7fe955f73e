"""--cache: each source's load, kept as a pack for as long as all that it was made from stays the same."""
