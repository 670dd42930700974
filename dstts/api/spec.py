"""Define the dataclasses with which a model family describes its training, which the trainer then carries out.

docs/adding-a-family.md gives the rules that a family must follow.
"""

import hashlib
import random
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, Protocol

import torch
from torch import Tensor, nn

Batch = Any  # A family defines this type, as tensors nested in dataclasses, tuples, lists and dicts.
USEFUL_SHARE = ContextVar("useful_share", default=1.0)
POOL: ContextVar[Callable[[Tensor], Tensor]] = ContextVar("pool", default=lambda local: local)


@contextmanager
def partly_padding(useful: float) -> Iterator[None]:
    """Declare that only the given fraction of the compute inside this block is useful, and the rest is padding.

    This affects only the reported speed metrics.
    """
    token = USEFUL_SHARE.set(useful)
    try:
        yield
    finally:
        USEFUL_SHARE.reset(token)


def pooled(own: Tensor) -> Tensor:
    """Sum a tensor over the micro-batches that all ranks are processing at this moment, differentiably.

    This is meant for synchronised batch norm, and must not be called in a block that uses activation checkpointing.
    """
    return POOL.get()(own)


def name_matches(name: str, pattern: str) -> bool:
    """Return whether a dotted name equals a pattern or is nested under it. The pattern may use shell wildcards."""
    return fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")


def norm_groups(clips: int, most: int) -> list[int]:
    """Split a global batch evenly into batch-norm groups of at most `most` clips, and return each clip's group.

    If `most` is 0, the whole batch is one group.
    """
    count = -(-clips // (most or clips))
    return [slot * count // clips for slot in range(clips)]


def derive_seed(*parts: object) -> int:
    """Hash the arguments into a random seed that is the same in every process, platform and library version."""
    digest = hashlib.blake2b("/".join(map(str, parts)).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


@dataclass(frozen=True)
class Randomness:
    """Provide a family with reproducible random number generators, an independent one for each named purpose.

    A family must use no other source of randomness.
    """

    seed: int

    def random(self, purpose: str) -> random.Random:
        return random.Random(derive_seed(self.seed, purpose))

    def generator(self, purpose: str) -> torch.Generator:
        return torch.Generator().manual_seed(derive_seed(self.seed, purpose))


@dataclass(frozen=True)
class Draw:
    """Identify one sampled training clip and its index in the global batch, and carry its own random generators."""

    clip: int
    slot: int  # This is the clip's index in the global batch.
    randomness: Randomness


@dataclass(frozen=True)
class ParameterGroup:
    """Give the selected parameters their own learning-rate factor and optimizer options.

    A parameter belongs to the first group that selects its name.
    """

    selects: Callable[[str], bool]
    lr_scale: float = 1.0
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class OptimizerSpec:
    """Describe a torch optimizer whose state is elementwise and starts at zero, such as AdamW, Adam, RAdam or SGD."""

    kind: type[torch.optim.Optimizer]
    options: Mapping[str, Any] = field(default_factory=dict)
    groups: tuple[ParameterGroup, ...] = ()


@dataclass(frozen=True)
class Component:
    """Describe one module and its optimizer. The trainer builds it for each phase that uses it, and then frees it."""

    build: Callable[[], nn.Module]
    optimizer: OptimizerSpec | None = None  # A component without an optimizer is never trained.
    sharded: bool = False  # Train it in a ZeRO engine of its own, instead of data-parallel.
    fp32: bool = False  # Keep its weights and its compute in fp32 under mixed precision.
    # This loads weights into the whole module, unless a checkpoint has them.
    load_pretrained: Callable[[nn.Module], None] | None = None
    starts_as: str | None = None  # If it has no weights yet, copy the newest weights of the named component.
    recomputed: Callable[[nn.Module], Sequence[nn.Module]] | None = None  # Checkpoint these blocks' activations.
    compiled: Callable[[nn.Module], Sequence[tuple[nn.Module, str]]] | None = None  # Compile these methods.
    exported: bool = False  # Store it in every checkpoint, even before any phase has used it.
    stateful: bool = False  # It is never trained, but `Update.commit` changes its buffers.
    identity: Mapping[str, Any] = field(default_factory=dict)  # Stored weights are refused when this JSON changes.
    # This replaces `load_pretrained`, so that no rank has to hold the whole module. It gets the module on the meta
    # device, and returns all its tensors by name, ideally memory-mapped. A tensor of the module itself stands for its
    # random initial value. A function in place of a tensor gets that initial value, and returns the tensor to use.
    pretrained: Callable[[nn.Module], Mapping[str, Tensor | Callable[[Tensor], Tensor]]] | None = None
    # Allow a list in `identity`, such as the speakers, to get longer during a run. Its tensors then get more rows.
    grows: bool = False

    def __post_init__(self) -> None:
        if self.load_pretrained and self.pretrained:
            raise TypeError("a Component takes `pretrained` or `load_pretrained`, and not both")


@dataclass(frozen=True)
class Loss:
    """Hold a loss summed over a micro-batch, and name the global count that the trainer divides it by."""

    total: Tensor  # This is a sum, never a mean.
    per: str  # This is the key of the denominator in `Plan.counts`.


@dataclass(frozen=True)
class Statistic:
    """Hold a tensor of fixed shape that the trainer sums over the global batch and passes to `Update.commit`."""

    total: Tensor


Terms = Mapping[str, Loss | Statistic]


class Modules(Protocol):
    """Give a loss function access to the run's networks by name, as in `parts.gpt(...)`, with float outputs in fp32."""

    def __getattr__(self, name: str) -> Callable[..., Any]: ...


@dataclass(frozen=True)
class Rescale:
    """Divide all of an update's gradients by one component's gradient norm whenever that norm exceeds a threshold."""

    by: str
    above: float


@dataclass(frozen=True)
class Update:
    """Describe one optimizer step: the components that it trains, and the losses that it computes per micro-batch.

    A GAN has two updates. All updates of a training step receive the same batch objects, so one update can leave
    detached tensors there for the next.
    """

    trains: tuple[str, ...]
    losses: Callable[[Modules, Batch], Terms]
    reads: tuple[str, ...] = ()  # These components are not updated, but gradients pass through them.
    every: int = 1
    rescale: Rescale | None = None  # This is applied before gradient clipping.
    gradient_scales: Mapping[str, float] = field(default_factory=dict)  # These apply by name pattern, after clipping.
    commit: Callable[[Mapping[str, nn.Module], Mapping[str, Tensor]], None] | None = None  # This updates buffers.


@dataclass(frozen=True)
class Plan:
    """Hold one training step's loss denominators, and the function that loads its micro-batches.

    All ranks must make the same plan for a step.
    """

    counts: Mapping[str, float]  # These are the denominators of the losses.
    load: Callable[[Sequence[Draw]], Batch]  # This builds a micro-batch on the CPU.


@dataclass(frozen=True)
class Feature:
    """Describe a tensor that is computed once per clip and cached on disk. Its first dimension may have any length.

    The ranks divide the clips among themselves. `load` may run in a worker process, so its result must be picklable.
    """

    settings: str  # This must name everything that the value depends on, except the clip's key and the weights.
    # This returns a clip's input on the CPU, which must have `to(device)`. Without a component, it returns the value.
    load: Callable[[int], Any]
    component: str | None = None  # The phase must not train this component.
    compute: Callable[[Any, Any], Tensor] = lambda module, loaded: loaded
    keys: Callable[[], Collection[bytes]] | None = None  # A key has 16 bytes. The default is `Corpus.keys`.
    # This turns an input into a placeholder with the value's shape, for `dstts plan` and the trial steps.
    blank: Callable[[Any], Tensor] | None = None
    # On a GPU this replaces `compute`, and must return the same values. It gets the module, a batch of input tensors
    # that are zero-padded along their last dimension, and their lengths. Rows without a length only fill the batch.
    compute_padded: Callable[[Any, Tensor, Sequence[int]], Sequence[Tensor]] | None = None


Features = Mapping[str, Callable[[int], Tensor]]


@dataclass(frozen=True)
class Phase:
    """Describe one training phase: its updates, the function that plans each batch, and the features to cache."""

    updates: tuple[Update, ...]
    plan: Callable[[Sequence[Draw], Randomness, Features], Plan]  # This receives the whole global batch.
    features: Mapping[str, Feature] = field(default_factory=dict)
    scored: bool = True  # Set this to False if the model cannot generate yet. Only validation losses are then measured.


@dataclass(frozen=True)
class Recipe:
    """Describe a family's whole training procedure, as its components and its phases."""

    components: Mapping[str, Component]
    phases: tuple[Phase, ...]  # There is one for each phase of the config.
    clip_overhead: float = 0.0  # This is each clip's fixed compute cost, expressed in seconds of audio.
    norm_clips: int | None = None  # This limits a batch-norm group, whose clips the ranks process simultaneously.
    speaks_alone: bool = False  # Free the training engines during generation, if two copies of the model do not fit.
