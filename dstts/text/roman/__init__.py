"""Roman numerals."""

from dstts.text.roman.numeral import value

__all__ = ["value"]
