"""Measuring a rank's speed and memory."""
