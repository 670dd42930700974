"""Run a causal transformer over a static KV cache, and replay its decoding steps as CUDA graphs on a GPU."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from dstts.nn.kv_cache import CachedAttention, KVCache, PromptAttention, StepAttention, whole_pages


class _Graph(NamedTuple):
    """Hold a captured step with the tensors that it reads. A replay overwrites the result of the replay before it."""

    embeddings: Tensor
    positions: Tensor
    replay: Callable[[], Tensor]


class CachedTransformer:
    """Feed prompts and single tokens to a transformer. The sequences occupy the first rows of its KV cache."""

    def __init__(self, forward: Callable[[Tensor, CachedAttention], Tensor], uses_graphs: bool) -> None:
        self._forward = forward
        self._uses_graphs = uses_graphs
        self._graphs: dict[tuple[int, int], _Graph] = {}  # by the number of rows and the span of the attention
        self.cache = KVCache()

    def reserve(self, rows: int, tokens: int) -> None:
        """Make room for so many sequences of so many tokens."""
        if self.cache.reserve(_power_of_two(rows), tokens):
            self._graphs.clear()  # They hold the addresses of the old tensors.

    def prefill(self, row: int, embeddings: Tensor) -> Tensor:
        """Fill a row of the cache from a prompt, and return the prompt's last hidden state, (1, width)."""
        return self._forward(embeddings, PromptAttention(self.cache, row, embeddings))[-1:]

    def step(self, embeddings: Tensor, positions: Tensor, span: int) -> Tensor:
        """Append one token to each sequence, and return their hidden states. Every position is below `span`."""
        self.reserve(len(embeddings), span)
        if not self._uses_graphs:
            return self._eager_step(embeddings, positions, span)
        # Shapes are rounded up so that a few graphs serve all steps. The extra rows write to free rows of the cache.
        rows = len(embeddings)
        shape = _power_of_two(rows), whole_pages(span)
        if shape not in self._graphs:
            self._graphs[shape] = self._capture(embeddings, *shape)
        graph = self._graphs[shape]
        graph.embeddings[:rows] = embeddings
        graph.positions[:rows] = positions
        return graph.replay()[:rows].clone()

    def _eager_step(self, embeddings: Tensor, positions: Tensor, span: int) -> Tensor:
        return self._forward(embeddings, StepAttention(self.cache, positions, span, embeddings.dtype))

    def _capture(self, like: Tensor, rows: int, span: int) -> _Graph:
        embeddings = like.new_zeros(rows, like.shape[1])
        # The warm-up really runs. No sequence has got past this position, and the one that gets here overwrites it.
        positions = torch.full((rows,), self.cache.capacity - 1, device=like.device)
        return _Graph(
            embeddings, positions, capture(lambda: self._eager_step(embeddings, positions, span), like.device)
        )


def capture(function: Callable[[], Tensor], device: torch.device) -> Callable[[], Tensor]:
    """Record a function's kernels as a CUDA graph, and return a function that launches them again."""
    graph = torch.cuda.CUDAGraph()
    stream = torch.cuda.Stream(device)
    stream.wait_stream(torch.cuda.current_stream(device))
    with torch.cuda.stream(stream):
        function()  # cuBLAS sets up its workspace for a stream on first use, which cannot be captured.
    # Other threads, such as NCCL's watchdog during an evaluation, may go on calling CUDA.
    with torch.cuda.device(device), torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        result = function()

    def replay() -> Tensor:
        graph.replay()
        return result

    return replay


def _power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()
