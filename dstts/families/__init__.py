"""The model families that come with dstts."""
