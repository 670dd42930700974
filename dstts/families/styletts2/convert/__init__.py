"""Read and write the configs, checkpoints and pretrained helper networks of the upstream StyleTTS2 code."""
