"""Read datasets into clips and cache what is computed from them, independently of any model."""
