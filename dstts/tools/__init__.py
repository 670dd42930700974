"""Implement the commands in `cli/`, apart from training itself."""
