"""Implement the parts that codec language models share. Families import them from `dstts.api.lm`."""
