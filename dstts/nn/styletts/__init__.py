"""Provide the networks, settings and losses that StyleTTS2 and Kokoro share."""
