"""The defaults for cutting and transcribing. The commands show them without importing torch."""

WHISPER = "openai/whisper-large-v3-turbo"
SHORTEST, LONGEST, PAUSE = 1.0, 11.6, 0.12  # seconds
