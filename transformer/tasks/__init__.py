"""Text in, answer out: a tokenizer, a model and good defaults."""
