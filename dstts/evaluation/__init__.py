"""Hearing and measuring what a model says, in a run and for an export. docs/evaluation.md defines the scores."""
