"""Datasets, from their lists to their clips, and the cache. Nothing here knows a model."""
