"""What the commands in `cli/` do, besides training."""
