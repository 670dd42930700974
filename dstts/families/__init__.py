"""The model families that come with dstts."""

import torch

# An older torch fails to import its compiler under `torch.device("meta")`, where a network's first use of transformers
# would import it. So this does.
if torch.__version__ < "2.11":
    torch.compiler.reset()
