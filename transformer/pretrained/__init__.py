"""Published checkpoints, mapped onto our own models. Nothing from a checkpoint is executed."""
