"""A run's config: its schema, and how it is read."""
