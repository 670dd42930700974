"""`dstts demo`: Kokoro learns a voice (kokoro.py), or a tiny model of another family learns digits (digits.py)."""
