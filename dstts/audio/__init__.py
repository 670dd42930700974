"""Read and write audio files, and process signals, independently of any model or dataset."""
