"""Train a recipe on many ranks. The trainer handles engines, steps and checkpoints, and knows nothing about speech."""
