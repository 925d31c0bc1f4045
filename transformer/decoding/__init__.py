"""The one decoder: a search that chooses tokens, and the states that answer it."""
