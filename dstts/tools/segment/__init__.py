"""Cut long recordings into clips and transcribe them, to make a dataset."""
