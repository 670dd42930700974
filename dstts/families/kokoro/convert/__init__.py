"""Kokoro's two published forms, the makers' `.pth` and the ONNX graph: reading and writing them."""
