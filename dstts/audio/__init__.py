"""Sound files and signal processing. Nothing here knows a model or a dataset."""
