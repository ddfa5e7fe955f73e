"""Which samples are this rank's, how far it has got, and whether the ranks agree."""
