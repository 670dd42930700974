"""The seam between model families and the trainer. A family describes training as data; the trainer carries it out.

docs/adding-a-family.md gives the rules that a family must keep.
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

Batch = Any  # The family's own type: tensors, nested in dataclasses, tuples, lists and dicts.
USEFUL_SHARE = ContextVar("useful_share", default=1.0)
POOL: ContextVar[Callable[[Tensor], Tensor]] = ContextVar("pool", default=lambda own: own)


@contextmanager
def partly_padding(useful: float) -> Iterator[None]:
    """Says that only this share of the arithmetic inside is useful. It changes nothing but the figures of speed."""
    token = USEFUL_SHARE.set(useful)
    try:
        yield
    finally:
        USEFUL_SHARE.reset(token)


def pooled(own: Tensor) -> Tensor:
    """The sum over the micro-batches that the ranks are training on at this moment. Gradients pass through it.

    It is for batch norm, and may not be called in a recomputed block.
    """
    return POOL.get()(own)


def matches(name: str, pattern: str) -> bool:
    """Whether a dotted name is the pattern or lies under it. Shell wildcards work."""
    return fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")


def norm_groups(clips: int, most: int) -> list[int]:
    """For each place in a global batch, the group that batch norm takes it with. A `most` of 0 makes one group."""
    count = -(-clips // (most or clips))
    return [slot * count // clips for slot in range(clips)]


def derive_seed(*parts: object) -> int:
    """A seed that depends on the parts alone: not on the process, the platform or any library's version."""
    digest = hashlib.blake2b("/".join(map(str, parts)).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


@dataclass(frozen=True)
class Randomness:
    """The only source of randomness for a family. Each purpose gets a stream of its own."""

    seed: int

    def random(self, purpose: str) -> random.Random:
        return random.Random(derive_seed(self.seed, purpose))

    def generator(self, purpose: str) -> torch.Generator:
        return torch.Generator().manual_seed(derive_seed(self.seed, purpose))


@dataclass(frozen=True)
class Draw:
    """One clip's appearance in one step."""

    clip: int
    slot: int  # its place in the global batch
    randomness: Randomness


@dataclass(frozen=True)
class ParameterGroup:
    """Parameters that the optimizer treats apart. The first group that selects a parameter gets it."""

    selects: Callable[[str], bool]
    lr_scale: float = 1.0
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class OptimizerSpec:
    """Any elementwise torch optimizer whose state starts at zero: AdamW, Adam, RAdam, SGD."""

    kind: type[torch.optim.Optimizer]
    options: Mapping[str, Any] = field(default_factory=dict)
    groups: tuple[ParameterGroup, ...] = ()


@dataclass(frozen=True)
class Component:
    """One module, one optimizer. It is built when a phase needs it, and dropped when that phase ends."""

    build: Callable[[], nn.Module]
    optimizer: OptimizerSpec | None = None  # None: never trained
    sharded: bool = False  # True: trains in a ZeRO engine of its own. False: data-parallel.
    fp32: bool = False  # True: stays out of mixed precision
    load_pretrained: Callable[[nn.Module], None] | None = None  # called unless a checkpoint has the weights
    starts_as: str | None = None  # Without weights of its own, it gets a copy of that component's newest.
    recomputed: Callable[[nn.Module], Sequence[nn.Module]] | None = None  # the blocks for activation checkpointing
    compiled: Callable[[nn.Module], Sequence[tuple[nn.Module, str]]] | None = None  # methods for torch.compile
    exported: bool = False  # True: is in every checkpoint, also before any phase has used it
    stateful: bool = False  # True: is never trained, but has buffers that a commit advances
    identity: Mapping[str, Any] = field(default_factory=dict)  # JSON; stored weights are refused when it changes
    # This replaces `load_pretrained`, so that no rank has to hold the whole module. It gets the module on the meta
    # device, and returns all its tensors by name, ideally memory-mapped. A tensor of the module itself stands for its
    # random initial value. A function in place of a tensor gets that initial value, and returns the tensor to use.
    pretrained: Callable[[nn.Module], Mapping[str, Tensor | Callable[[Tensor], Tensor]]] | None = None
    # True: a list in `identity`, such as the speakers, may get longer during a run, and its tensors get further rows.
    grows: bool = False

    def __post_init__(self) -> None:
        if self.load_pretrained and self.pretrained:
            raise TypeError("a Component takes `pretrained` or `load_pretrained`, and not both")


@dataclass(frozen=True)
class Loss:
    total: Tensor  # a sum, never a mean
    per: str  # the key in `Plan.counts` to divide by


@dataclass(frozen=True)
class Statistic:
    """A tensor of fixed shape, summed over the global batch and handed to `Update.commit`."""

    total: Tensor


Terms = Mapping[str, Loss | Statistic]


class Modules(Protocol):
    """`parts.gpt(...)` calls the component named "gpt". Floating-point results come back in fp32."""

    def __getattr__(self, name: str) -> Callable[..., Any]: ...


@dataclass(frozen=True)
class Rescale:
    """When one component's gradient norm over the global batch is above a threshold, divide all gradients by it."""

    by: str
    above: float


@dataclass(frozen=True)
class Update:
    """A backward pass per micro-batch, then one optimizer step. A GAN is two updates.

    The updates of a step get the same batch objects, so one can leave detached tensors there for the next.
    """

    trains: tuple[str, ...]
    losses: Callable[[Modules, Batch], Terms]
    reads: tuple[str, ...] = ()  # read-only meanwhile, though gradients pass through them
    every: int = 1
    rescale: Rescale | None = None  # applied before clipping
    gradient_scales: Mapping[str, float] = field(default_factory=dict)  # by name pattern; applied after clipping
    commit: Callable[[Mapping[str, nn.Module], Mapping[str, Tensor]], None] | None = None  # advances buffers


@dataclass(frozen=True)
class Plan:
    """What a family decides after seeing the global batch, alike on all ranks."""

    counts: Mapping[str, float]  # the denominators of the losses
    load: Callable[[Sequence[Draw]], Batch]  # makes a micro-batch, on the CPU


@dataclass(frozen=True)
class Feature:
    """A tensor per clip, of any length in its first dimension. All ranks compute it together, and it is cached."""

    settings: str  # all that it depends on, besides the clip's key and the component's weights
    load: Callable[[int], Any]  # a clip's input on the CPU, which has `to(device)`; without a component, its value
    component: str | None = None  # one that the phase does not train
    compute: Callable[[Any, Any], Tensor] = lambda module, loaded: loaded
    keys: Callable[[], Collection[bytes]] | None = None  # 16 bytes for each clip. None: `Corpus.keys`
    blank: Callable[[Any], Tensor] | None = None  # from the input, a value of that shape, for plans and the trial


Features = Mapping[str, Callable[[int], Tensor]]


@dataclass(frozen=True)
class Phase:
    updates: tuple[Update, ...]
    plan: Callable[[Sequence[Draw], Randomness, Features], Plan]  # (global batch, what its clips share, ...)
    features: Mapping[str, Feature] = field(default_factory=dict)
    scored: bool = True  # False: the model cannot be used yet, so only its held-out losses are measured


@dataclass(frozen=True)
class Recipe:
    components: Mapping[str, Component]
    phases: tuple[Phase, ...]  # one for each phase of the config
    clip_overhead: float = 0.0  # the work that a clip costs whatever its length, in seconds of audio
    norm_clips: int | None = None  # With batch norm, the size of its `norm_groups`. Each is trained on at one moment.
    speaks_alone: bool = False  # True: too large to be there twice, so the engines go while a checkpoint speaks
