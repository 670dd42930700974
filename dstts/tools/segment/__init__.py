"""From long recordings to a dataset. docs/segmenting.md describes the steps."""
