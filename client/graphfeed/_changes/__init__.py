"""Runs the user's `sample_transform` and `collate_fn`: seeded, in workers, over the steps that the server plans."""
