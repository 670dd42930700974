"""Networks and losses that the model families share."""
