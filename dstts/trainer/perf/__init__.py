"""Measure a rank's training speed and memory use."""
