"""Find other speakers, music and noise in clips. `profile` measures a clip, and the other modules judge the results."""
