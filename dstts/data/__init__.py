"""Datasets, audio files and the feature cache. Nothing here knows a model."""
