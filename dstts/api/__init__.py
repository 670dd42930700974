"""What a model family is written against."""
