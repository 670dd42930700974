"""Define the schema of a run's config, and read and write config files."""
