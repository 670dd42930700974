"""Run `dstts demo`, in which Kokoro learns a voice (kokoro.py) or a tiny model learns to say digits (digits.py)."""
