"""Generate token sequences autoregressively with continuous batching, in one decoding loop for every family."""

import math
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from dstts.api.speaker import BATCH_SIZE, Request
from dstts.nn.cached_transformer import CachedTransformer
from dstts.nn.kv_cache import CachedAttention
from dstts.nn.sampling import Sampler, Sampling

# Reading the new tokens makes the host wait for the GPU, so it is not done after every token.
GPU_STEPS_PER_ROUND = 16


class Decoder(Protocol):
    """Define the interface that a causal transformer needs for the decoding loop, `DecodingBatch`."""

    stop_token: int
    vocab_size: int  # the number of logits at each step
    codebooks: int  # The steps cycle through the codebooks, and each codebook has its own repetition penalty.
    penalised_tokens: Sequence[int]  # These get the repetition penalty from the first step on.

    def hidden_states(self, embeddings: Tensor, attention: CachedAttention) -> Tensor:
        """Run the transformer on (tokens, width) input embeddings, and return its final hidden states.

        The input is either one sequence's prompt or the newest token of every sequence. On a GPU, the latter is
        captured as a CUDA graph, so this method may neither read a tensor's values nor copy from the host.
        """

    def logits(self, hidden_states: Tensor, codebook: int, steps: Tensor) -> Tensor:
        """Return each sequence's logits at its step, with minus infinity for each disallowed token."""

    def embed(self, tokens: Tensor, codebook: int, steps: Tensor) -> Tensor:
        """Return the input embedding of the token that each sequence has sampled at its step."""


class Generated(NamedTuple):
    """Hold the tokens that a sequence has generated so far, and the hidden state from which each was sampled."""

    tokens: list[int]  # A finished sequence ends with the stop token, unless it has reached its length limit.
    hidden_states: Tensor  # (tokens, width)


@dataclass(eq=False)
class _Sequence:
    prompt: Tensor
    max_tokens: int
    request: Request
    hidden_states: Tensor  # (max_tokens, width)
    tokens: list[int] = field(default_factory=list)
    is_done: bool = False
    error: Exception | None = None


class _Rows(NamedTuple):
    """Hold the running sequences' state on the device. Each tensor has one row for each sequence."""

    states: Tensor  # The next token is sampled from these.
    steps: Tensor
    last_steps: Tensor
    prompt_lengths: Tensor
    seeds: Tensor
    temperatures: Tensor
    penalised: Tensor  # (sequences, codebooks, vocabulary)

    def select(self, rows: list[int]) -> "_Rows":
        indices = torch.tensor(rows, dtype=torch.long).to(self.states.device)
        return _Rows(*(tensor[indices] for tensor in self))


class DecodingBatch:
    """Decode many sequences together. A new sequence joins the running ones, and a finished one leaves.

    A round is the steps after which the host reads the new tokens. The callers of `generate` run the rounds.
    """

    def __init__(self, decoder: Decoder, settings: Sampling, device: torch.device) -> None:
        self._decoder = decoder
        self._settings = settings
        self._on_gpu = is_gpu(device)
        whole_frames = math.ceil(GPU_STEPS_PER_ROUND / decoder.codebooks) * decoder.codebooks
        self._steps_per_round = whole_frames if self._on_gpu else 1
        self._lock = threading.Lock()
        self._rounds = 0
        self._waiting = deque[_Sequence]()
        self._max_running = BATCH_SIZE
        self._reset()

    def _reset(self) -> None:
        self._transformer = CachedTransformer(self._decoder.hidden_states, self._on_gpu)
        self._running: list[_Sequence] = []  # in the order of the cache's rows
        self._rows: _Rows | None = None
        self._codebook = 0

    def generate(self, prompt: Tensor, max_tokens: int, request: Request) -> Iterator[Generated]:
        """Continue a prompt of (tokens, width) embeddings until it samples the stop token or has `max_tokens` new ones.

        This yields the tokens so far after each round, and runs a round only if no other caller has run one since.
        Reading several such iterators in turn therefore decodes them as one batch. Closing one ends its sequence.
        """
        sequence = _Sequence(prompt, max_tokens, request, prompt.new_empty(max_tokens, prompt.shape[1]))
        self._waiting.append(sequence)
        try:
            is_last = False
            while not is_last:
                with self._lock:
                    rounds = self._rounds
                    is_last = sequence.is_done
                    generated = Generated(sequence.tokens.copy(), sequence.hidden_states[: len(sequence.tokens)])
                if sequence.error:
                    raise sequence.error
                yield generated
                with self._lock:
                    if self._rounds == rounds and not sequence.is_done:
                        self._run_round()
        finally:
            sequence.is_done = True

    @torch.inference_mode()
    def _run_round(self) -> None:
        self._rounds += 1
        try:
            self._remove_finished()
            self._admit_waiting()
            if self._rows:
                self._decode(self._rows)
        except Exception as error:  # noqa: BLE001 (The reader of the sequence that causes it raises it.)
            self._recover_from(error)
        except BaseException:  # An interrupt can leave the cache and the rows out of step.
            self._restart()
            raise
        if not self._waiting and all(sequence.is_done for sequence in self._running):
            self._max_running = BATCH_SIZE
            if not self._on_gpu:  # A GPU keeps its cache, because the graphs depend on it.
                self._reset()

    def _recover_from(self, error: Exception) -> None:
        """Start a failed batch again in halves, so that it fits into memory or only a bad sequence fails."""
        unfinished = [sequence for sequence in self._running if not sequence.is_done]
        if len(unfinished) == 1:
            unfinished[0].error = error
            unfinished[0].is_done = True
        self._max_running = len(unfinished) // 2 or BATCH_SIZE
        self._restart()

    def _restart(self) -> None:
        """Put the running sequences back at the front of the queue. Their seeds give the same tokens again."""
        for sequence in reversed(self._running):
            if not sequence.is_done:
                sequence.tokens.clear()
                self._waiting.appendleft(sequence)
        self._reset()

    def _remove_finished(self) -> None:
        finished = [row for row, sequence in enumerate(self._running) if sequence.is_done]
        if not finished or not self._rows:
            return
        kept = list(range(len(self._running)))
        for row in reversed(finished):
            last = kept.pop()
            if row < len(kept):
                kept[row] = last
                self._transformer.cache.move(len(kept), row)
        self._running = [self._running[row] for row in kept]
        self._rows = self._rows.select(kept) if kept else None
        if not kept:
            self._codebook = 0

    def _admit_waiting(self) -> None:
        if self._codebook:  # All sequences sample from the same codebook, so they join between two frames.
            return
        first_row = len(self._running)
        while self._waiting and len(self._running) < self._max_running:
            sequence = self._waiting.popleft()
            if not sequence.is_done:
                self._running.append(sequence)
        if joining := self._running[first_row:]:
            self._transformer.reserve(len(self._running), max(len(sequence.prompt) for sequence in joining))
            rows = self._prefill(joining, first_row)
            self._rows = _Rows(*map(torch.cat, zip(self._rows, rows, strict=True))) if self._rows else rows

    def _prefill(self, sequences: Sequence[_Sequence], first_row: int) -> _Rows:
        device = sequences[0].prompt.device
        sampler = Sampler.for_requests(self._settings, [sequence.request for sequence in sequences], device)
        counts = torch.tensor([[0, each.max_tokens - 1, len(each.prompt)] for each in sequences]).to(device)
        steps, last_steps, prompt_lengths = counts.T
        penalised = torch.zeros(len(sequences), self._decoder.codebooks, self._decoder.vocab_size, dtype=torch.bool)
        penalised[..., list(self._decoder.penalised_tokens)] = True
        penalised = penalised.to(device)
        states = torch.cat(
            [self._transformer.prefill(row, each.prompt) for row, each in enumerate(sequences, first_row)]
        )
        return _Rows(states, steps, last_steps, prompt_lengths, sampler.seeds, sampler.temperatures, penalised)

    def _decode(self, rows: _Rows) -> None:
        """Run a round's steps without waiting for the device, and then give each sequence its new tokens."""
        sampler = Sampler(self._settings, rows.seeds, rows.temperatures)
        longest = max(len(sequence.prompt) + len(sequence.tokens) for sequence in self._running)
        states = []
        tokens = []
        for step in range(self._steps_per_round):
            penalised = rows.penalised[:, self._codebook]
            logits = self._decoder.logits(rows.states, self._codebook, rows.steps)
            sampled = sampler.sample(logits, penalised, rows.steps[:, None])
            penalised.scatter_(1, sampled[:, None], True)
            states.append(rows.states)
            tokens.append(sampled)
            embeddings = self._decoder.embed(sampled, self._codebook, rows.steps)
            rows = rows._replace(
                states=self._transformer.step(embeddings, rows.prompt_lengths + rows.steps, longest + step + 1),
                # A sequence that reaches its limit within a round must not run past its position embeddings.
                steps=torch.minimum(rows.steps + 1, rows.last_steps),
            )
            self._codebook = (self._codebook + 1) % self._decoder.codebooks
        self._rows = rows
        results = zip(self._running, torch.stack(tokens, 1).tolist(), torch.stack(states, 1), strict=True)
        for sequence, new_tokens, new_states in results:
            self._extend(sequence, new_tokens, new_states)

    def _extend(self, sequence: _Sequence, tokens: list[int], states: Tensor) -> None:
        """Append a round's tokens to a sequence, up to its stop token or its limit."""
        known = len(sequence.tokens)
        tokens = tokens[: sequence.max_tokens - known]
        has_stopped = self._decoder.stop_token in tokens
        if has_stopped:
            tokens = tokens[: tokens.index(self._decoder.stop_token) + 1]
        sequence.hidden_states[known : known + len(tokens)] = states[: len(tokens)]
        sequence.tokens += tokens
        if has_stopped or len(sequence.tokens) == sequence.max_tokens:
            sequence.is_done = True


def is_gpu(device: torch.device) -> bool:
    """Return whether a device decodes with CUDA graphs, in rounds of several steps."""
    return device.type == "cuda"
