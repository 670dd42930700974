"""Coqui's files. Only their formats are known here: the package itself is never imported."""
