"""Combine a run's datasets, split their clips into training and validation, and compute their fingerprints."""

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

MAX_HELD_OUT = 256


@dataclass(frozen=True, eq=False)
class _Column(Sequence[Any]):
    """Wrap a NumPy array as a sequence whose items are plain Python floats or bytes."""

    values: NDArray[Any]

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: Any) -> Any:
        return _Column(self.values[index]) if isinstance(index, slice) else self.values.item(index)


@dataclass(frozen=True)
class Dataset:
    """Hold a run's usable clips, with the training clips before the validation clips, and its rejected rows."""

    clips: Clips  # the training clips, then the validation clips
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
        """Return the summary of this dataset that the trainer works with and that checkpoints are compared against."""
        digests = self.clips.column("digest")
        return Corpus(
            _Column(self.clips.seconds()),
            _Column(digests),
            self.training_clips,
            _fingerprint(self.training),
            self.mix,
            audio=xxhash.xxh3_128_hexdigest(digests[: self.training_clips].view(np.uint8).data),
            held_out=_fingerprint(self.clips[self.training_clips :], digests[self.training_clips :].tobytes()),
            marks=_marks(self.training, digests[: self.training_clips]),
            unnamed=self.unnamed,
        )


def _marks(clips: Clips, digests: NDArray[Any]) -> bytes:
    """Return the hashes of each clip's name, audio and labels, by which a later run can tell what has changed."""
    hashed = ((xxhash.xxh3_64_intdigest(name), 0, label_hash(*label)) for name, _, *label in clips.identities())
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
    """Hold the datasets of `data.train` and `data.eval` as they were read, before any clips are held out."""

    train: list[Listing]
    eval: list[Listing]

    def __iter__(self) -> Iterator[Listing]:
        return iter(self.train + self.eval)

    @property
    def training_clips(self) -> Clips:
        return Clips.joined(listing.clips for listing in self.train)

    def without(self, rejection_reason: Callable[[Clip], str | None]) -> "Listings":
        """Return a copy of the datasets that rejects each clip for which the given function returns a reason."""

        def filtered(listing: Listing) -> Listing:
            reasons = enumerate(map(rejection_reason, listing.clips))
            return listing.without({number: reason for number, reason in reasons if reason})

        return Listings(list(map(filtered, self.train)), list(map(filtered, self.eval)))

    def require_enough(self, max_rejected: float) -> "Listings":
        """Raise an error if a dataset has no clips, or if the fraction of its rejected rows exceeds `max_rejected`."""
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
    """Return each dataset's speaker name for the rows that name no speaker.

    With several training datasets, these are taken to be different people, and each is named after its folder.
    """
    folders = (each.path if each.on_hub or each.path.is_dir() else each.path.parent for each in config.sources)
    return [folder.name.replace(":", "-") if len(config.train) > 1 else DEFAULT_SPEAKER for folder in folders]


def read_listings(
    config: Data, cache: Path | None = None, progress: Progress | None = None, unnamed: Sequence[str] = ()
) -> Listings:
    """Read all training and validation datasets that the config names."""
    spellings: dict[str, str] = {}
    pairs = zip(config.sources, unnamed or unnamed_speakers(config), strict=True)
    listings = [read_dataset(source, config.language, speaker, cache, progress, spellings) for source, speaker in pairs]
    return Listings(listings[: len(config.train)], listings[len(config.train) :])


def make_dataset(listings: Listings, config: Data) -> Dataset:
    """Split the clips into training and validation, holding out some training clips if `data.eval` gives none."""
    listings.require_enough(config.max_rejected)
    training = [listing.clips for listing in listings.train]
    held_out = [listing.clips for listing in listings.eval]
    warnings = []
    if held_out:
        held_out_audio = np.concatenate([clips.column("digest") for clips in held_out])
        disjoint = [clips.select(~np.isin(clips.column("digest"), held_out_audio)) for clips in training]
        shared = sum(map(len, training)) - sum(map(len, disjoint))
        if not all(disjoint):
            held_out = []
            warnings.append(
                "data.eval holds a whole training dataset, so a fraction of data.train is held out instead."
            )
        elif shared:
            training = disjoint
            warnings.append(f"{shared} training clip(s) are also in data.eval, and are not trained on.")
    if not held_out:
        splits = [_hold_out(listing, config.held_out) for listing in listings.train]
        training = [train_clips for train_clips, _ in splits]
        held_out = [validation_clips for _, validation_clips in splits]
    mix = [
        (len(train_clips), source.weight)
        for train_clips, source in zip(training, config.train, strict=True)
        if source.weight
    ]
    return Dataset(
        clips=Clips.joined(training + held_out),
        training_clips=sum(map(len, training)),
        rejected=[row for listing in listings for row in listing.rejected],
        mix=tuple(mix),
        warnings=tuple(warnings),
    )


def fraction_to_hold_out(count: int, names: Iterable[str]) -> float:
    """Return the value of `data.held_out` that puts `count` of these clip names into the validation set.

    In a small dataset, a fixed fraction would leave that number to chance.
    """
    return sorted(map(xxhash.xxh3_64_intdigest, map(str.encode, names)))[count - 1] / 2**64


def _hold_out(listing: Listing, fraction: float) -> tuple[Clips, Clips]:
    """Split a dataset into training and validation clips by a hash of each clip's name.

    Adding clips therefore never moves a clip that was trained on into the validation set.
    """
    names = (identity[0] for identity in listing.clips.identities())
    hashes = np.fromiter(map(xxhash.xxh3_64_intdigest, names), np.uint64, len(listing.clips))
    distinct = np.unique(hashes, return_counts=True)[0]  # With counts, NumPy sorts, which takes far less memory.
    if len(distinct) < 2:
        raise UserError(f"{listing.source} has only one usable clip, and one is held out. Add clips, or set data.eval.")
    count = min(max(1, int(np.count_nonzero(distinct < fraction * 2**64))), MAX_HELD_OUT, len(distinct) - 1)
    is_held_out = hashes < distinct[count]
    return listing.clips.select(~is_held_out), listing.clips.select(is_held_out)
