"""The files of the original StyleTTS2: its configs, checkpoints and pretrained helpers."""
