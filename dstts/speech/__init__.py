"""Networks, losses and signal processing that the model families share."""
