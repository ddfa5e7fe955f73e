"""Both formats of torch.save, and plain pickles, read without running their code."""
