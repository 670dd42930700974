"""From text to tokens. Training and synthesis both go through here."""
