"""Hold the defaults for segmenting and transcribing recordings, so that `--help` can show them without torch."""

WHISPER = "openai/whisper-large-v3-turbo"
# These durations are in seconds.
SHORTEST = 1.0
LONGEST = 11.6
PAUSE = 0.12
