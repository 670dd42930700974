"""The defaults for cutting and transcribing. The commands show them without importing torch."""

WHISPER = "openai/whisper-large-v3-turbo"
# seconds
SHORTEST = 1.0
LONGEST = 11.6
PAUSE = 0.12
