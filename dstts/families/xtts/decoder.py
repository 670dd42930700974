"""Adapt XTTS's GPT to the shared generation loop."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dstts.api.generation import CachedAttention, LayerCache, has_half_linear, use_half_linear
from dstts.families.xtts.networks.gpt import Gpt, Projection

# With fewer weights than this, the GPT fits into a CPU's cache, and gains nothing from 16 bits.
MIN_WEIGHTS_TO_ROUND = 2**23


def round_large_gpt(gpt: Gpt) -> None:
    """Round the matrices of a large GPT's layers to fp16, which halves the memory traffic of decoding on a CPU.

    The arithmetic stays in fp32. Other devices round the weights too, so that a seed gives the same speech on all.
    """
    matrices = [layer.weight for layer in gpt.gpt.modules() if isinstance(layer, Projection)]
    if sum(matrix.numel() for matrix in matrices) < MIN_WEIGHTS_TO_ROUND:
        return
    if has_half_linear(matrices[0].device):
        use_half_linear(gpt.gpt, transposed=Projection)
        return
    for matrix in matrices:
        matrix.data = matrix.half().float()


class GptDecoder:
    """Predict XTTS's audio codes one at a time, after a prompt of voice latents and text tokens."""

    codebooks = 1

    def __init__(self, gpt: Gpt) -> None:
        self._gpt = gpt
        self.stop_token = gpt.stop_code
        self.vocab_size = gpt.stop_code + 1
        # Coqui fills its prompt with code 1, which its repetition penalty then counts. Penalising it here matches that.
        self.penalised_tokens: Sequence[int] = (1, gpt.start_code)

    def prompt(self, voice_latents: Tensor, text: list[int]) -> Tensor:
        """Return the GPT's input embeddings for a prompt: the voice latents, the text tokens and the audio start token.

        `text` must already have its start and stop tokens.
        """
        device = voice_latents.device
        text_embeddings = self._gpt.embed_text(torch.tensor(text).to(device), torch.arange(len(text), device=device))
        start = self._gpt.embed_codes(*torch.tensor([[self._gpt.start_code], [0]]).to(device))
        return torch.cat([voice_latents, text_embeddings, start])

    def hidden_states(self, embeddings: Tensor, attention: CachedAttention) -> Tensor:
        return self._gpt.states(embeddings, [LayerCache(attention, layer) for layer in range(self._gpt.size.layers)])

    def logits(self, hidden_states: Tensor, codebook: int, steps: Tensor) -> Tensor:
        return self._gpt.mel_head(hidden_states)

    def embed(self, tokens: Tensor, codebook: int, steps: Tensor) -> Tensor:
        return self._gpt.embed_codes(tokens, steps + 1)
