"""The clips of a run: which are usable, which are held out, and how to recognise them again."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from dstts.config.data import Data
from dstts.data.clips import DEFAULT_SPEAKER, Clip, Clips, Rejected
from dstts.data.corpus import MARK, Corpus, label_hash
from dstts.data.listing import Listing, read_dataset
from dstts.data.measures import Progress
from dstts.errors import UserError

MOST_HELD_OUT = 256


@dataclass(frozen=True, eq=False)
class _Column(Sequence[Any]):
    """An array whose items are plain floats or bytes."""

    values: NDArray[Any]

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: Any) -> Any:
        return _Column(self.values[index]) if isinstance(index, slice) else self.values.item(index)


@dataclass(frozen=True)
class Dataset:
    clips: Clips  # the training clips, then the held-out ones
    training_clips: int
    rejected: list[Rejected]
    mix: tuple[tuple[int, float], ...] = ()  # with weights: each training dataset's number of clips, and its weight
    readings: tuple[str, ...] = ()  # how each dataset was understood
    warnings: tuple[str, ...] = ()
    unnamed: tuple[str, ...] = ()  # for each dataset, the speaker of the rows that name none

    @property
    def training(self) -> Clips:
        return self.clips[: self.training_clips]

    def corpus(self) -> Corpus:
        digests = self.clips.column("digest")
        held_out = self.clips[self.training_clips :]
        return Corpus(
            _Column(self.clips.seconds()),
            _Column(digests),
            self.training_clips,
            _fingerprint(self.training),
            self.mix,
            audio=xxhash.xxh3_128_hexdigest(digests[: self.training_clips].view(np.uint8).data),
            held_out=_fingerprint(held_out, digests[self.training_clips :].tobytes()),
            marks=_marks(self.training, digests[: self.training_clips]),
            unnamed=self.unnamed,
        )


def _marks(clips: Clips, digests: NDArray[Any]) -> bytes:
    digest = xxhash.xxh3_64_intdigest
    hashed = ((digest(name), 0, label_hash(*label)) for name, _, *label in clips.identities())
    marks = np.fromiter(hashed, MARK, len(clips))
    marks["audio"] = digests.view("<u8")[::2]
    return marks.tobytes()


def _fingerprint(clips: Clips, samples: bytes = b"") -> str:
    digest = xxhash.xxh3_128(samples)
    for identity in clips.identities():
        digest.update(b"%b|%d|%b|%b|%b\n" % identity)
    return digest.hexdigest()


@dataclass(frozen=True)
class Listings:
    train: list[Listing]
    eval: list[Listing]

    def __iter__(self) -> Iterator[Listing]:
        return iter(self.train + self.eval)

    @property
    def training_clips(self) -> Clips:
        return Clips.joined(listing.clips for listing in self.train)

    def without(self, rejection_reason: Callable[[Clip], str | None]) -> "Listings":
        def filtered(listing: Listing) -> Listing:
            reasons = enumerate(map(rejection_reason, listing.clips))
            return listing.without({number: reason for number, reason in reasons if reason})

        return Listings(list(map(filtered, self.train)), list(map(filtered, self.eval)))

    def require_enough(self, max_rejected: float) -> "Listings":
        for listing in self:
            if not listing.clips or len(listing.rejected) > max_rejected * listing.rows:
                remedy = "Mend them, or raise data.max_rejected." if listing.clips else "Mend them."
                examples = "".join(f"\n  {row}" for row in listing.rejected[:5])
                raise UserError(
                    f"{len(listing.rejected)} of the {listing.rows} rows of {listing.source} cannot be used. "
                    f"{remedy} `dstts check` lists them all.{examples}"
                )
        return self


def unnamed_speakers(config: Data) -> list[str]:
    """For each dataset, the speaker of the rows that name none. Among several, those are different people."""
    folders = (each.path if each.on_hub or each.path.is_dir() else each.path.parent for each in config.sources)
    return [folder.name.replace(":", "-") if len(config.train) > 1 else DEFAULT_SPEAKER for folder in folders]


def read_listings(
    config: Data, cache: Path | None = None, progress: Progress | None = None, unnamed: Sequence[str] = ()
) -> Listings:
    spellings: dict[str, str] = {}
    pairs = zip(config.sources, unnamed or unnamed_speakers(config), strict=True)
    read = [read_dataset(source, config.language, speaker, cache, progress, spellings) for source, speaker in pairs]
    return Listings(read[: len(config.train)], read[len(config.train) :])


def make_dataset(listings: Listings, config: Data) -> Dataset:
    listings.require_enough(config.max_rejected)
    training = [listing.clips for listing in listings.train]
    held_out = [listing.clips for listing in listings.eval]
    warnings = []
    if held_out:
        held_out_audio = np.concatenate([clips.column("digest") for clips in held_out])
        apart = [clips.select(~np.isin(clips.column("digest"), held_out_audio)) for clips in training]
        shared = sum(map(len, training)) - sum(map(len, apart))
        if not all(apart):
            held_out = []
            warnings.append("data.eval holds a whole training dataset, so a share of data.train is held out instead.")
        elif shared:
            training = apart
            warnings.append(f"{shared} training clip(s) are also in data.eval, and are not trained on.")
    if not held_out:
        splits = [_hold_out(listing, config.held_out) for listing in listings.train]
        training = [kept for kept, _ in splits]
        held_out = [held for _, held in splits]
    mix = [(len(kept), source.weight) for kept, source in zip(training, config.train, strict=True) if source.weight]
    rejected = [row for listing in listings for row in listing.rejected]
    clips = Clips.joined(training + held_out)
    return Dataset(clips, sum(map(len, training)), rejected, tuple(mix), warnings=tuple(warnings))


def share_holding_out(count: int, names: Iterable[str]) -> float:
    """The least `held_out` that takes this many of these clips. Among few, a share alone leaves it to chance."""
    return sorted(map(xxhash.xxh3_64_intdigest, map(str.encode, names)))[count - 1] / 2**64


def _hold_out(listing: Listing, share: float) -> tuple[Clips, Clips]:
    """By a hash of each clip's name, so that adding clips never moves a trained one into the evaluation."""
    names = (identity[0] for identity in listing.clips.identities())
    hashes = np.fromiter(map(xxhash.xxh3_64_intdigest, names), np.uint64, len(listing.clips))
    distinct = np.unique(hashes, return_counts=True)[0]  # With counts it sorts, in far less memory.
    if len(distinct) < 2:
        raise UserError(f"{listing.source} has only one usable clip, and one is held out. Add clips, or set data.eval.")
    count = min(max(1, int(np.count_nonzero(distinct < share * 2**64))), MOST_HELD_OUT, len(distinct) - 1)
    held = hashes < distinct[count]
    return listing.clips.select(~held), listing.clips.select(held)
