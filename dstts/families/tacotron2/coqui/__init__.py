"""Coqui's files for Tacotron2."""
