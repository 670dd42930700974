"""Provide the networks and losses that several model families share."""
