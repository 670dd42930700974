"""Read and write what dstts stores: checkpoints, exports and a run's folder."""
