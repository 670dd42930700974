"""What dstts stores: checkpoints, exports and a run's folder."""
