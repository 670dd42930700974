"""Read and write Kokoro's two published formats: the authors' `.pth` checkpoint and the ONNX graph."""
