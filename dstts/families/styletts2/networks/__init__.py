"""StyleTTS2's networks, under its tensor names. None draws a random number but for dropout, or sees its padding."""
