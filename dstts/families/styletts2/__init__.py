"""StyleTTS2: durations, pitch and a diffused style drive a waveform decoder (Li et al., arXiv 2306.07691)."""
