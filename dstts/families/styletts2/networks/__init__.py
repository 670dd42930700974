"""StyleTTS2's networks, under its tensor names. None draws a random number, or sees its padding."""
