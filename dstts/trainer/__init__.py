"""The trainer. It knows ranks, engines, steps and checkpoints, and nothing of speech."""
