"""What a batch holds. The server builds that from the store, and the client from samples that a user has changed."""
