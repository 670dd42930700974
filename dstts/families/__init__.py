"""Provide the model families that come with dstts."""

import torch

# An older torch fails to import its compiler under `torch.device("meta")`, which happens when a model first uses
# transformers there. This call imports the compiler in advance.
if torch.__version__ < "2.11":
    torch.compiler.reset()
