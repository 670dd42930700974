"""Generate speech samples from a checkpoint or an export, and score them. docs/evaluation.md defines the metrics."""
