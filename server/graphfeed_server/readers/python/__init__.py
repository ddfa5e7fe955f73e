"""Sources that run the user's code: Python objects, --preprocess, and pickles under --trust."""
