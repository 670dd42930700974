"""The clips of a run: which are usable, which are held out, and how to recognise them again."""

from collections.abc import Callable
from dataclasses import dataclass

import xxhash

from dstts.config.data import Data, Source
from dstts.data.clips import DEFAULT_SPEAKER, Clip, Listing, Rejected
from dstts.data.ljspeech import find_list, read_dataset
from dstts.errors import UserError
from dstts.spec import Corpus

MOST_HELD_OUT = 256

Objection = Callable[[Clip], str | None]  # why a model cannot use a clip


@dataclass(frozen=True)
class Dataset:
    clips: list[Clip]  # the training clips, then the held-out ones
    training_clips: int
    rejected: list[Rejected]
    mix: tuple[tuple[int, float], ...] = ()  # with weights: each training dataset's number of clips, and its weight

    @property
    def training(self) -> list[Clip]:
        return self.clips[: self.training_clips]

    def corpus(self) -> Corpus:
        digest = xxhash.xxh3_128()
        for clip in self.training:
            digest.update(f"{clip.name}|{clip.audio.frames}|{clip.text}|{clip.speaker}|{clip.language}\n".encode())
        seconds = [clip.audio.seconds for clip in self.clips]
        return Corpus(
            seconds, [_cache_key(clip) for clip in self.clips], self.training_clips, digest.hexdigest(), self.mix
        )


@dataclass(frozen=True)
class Listings:
    train: list[Listing]
    eval: list[Listing]

    @property
    def training_clips(self) -> list[Clip]:
        return [clip for listing in self.train for clip in listing.clips]


def read_listings(config: Data) -> Listings:
    def read(source: Source) -> Listing:
        # Among several datasets, the nameless speakers are different people.
        unnamed = find_list(source.path).parent.name if len(config.train) > 1 else DEFAULT_SPEAKER
        listing = read_dataset(source.path, source.language or config.language, source.speaker or unnamed)
        return _require_enough(listing, config.max_rejected)

    return Listings([read(source) for source in config.train], [read(source) for source in config.eval or ()])


def make_dataset(listings: Listings, config: Data, objection: Objection) -> Dataset:
    train, evaluation = (
        [_require_enough(_without_objections(listing, objection), config.max_rejected) for listing in group]
        for group in (listings.train, listings.eval)
    )
    splits = [(listing.clips, []) if evaluation else _hold_out(listing, config.held_out) for listing in train]
    training = [clip for kept, _ in splits for clip in kept]
    held_out = [clip for _, held in splits for clip in held] + [c for listing in evaluation for c in listing.clips]
    mix = [(len(kept), source.weight) for (kept, _), source in zip(splits, config.train, strict=True) if source.weight]
    rejected = [row for listing in train + evaluation for row in listing.rejected]
    return Dataset(training + held_out, len(training), rejected, tuple(mix))


def _without_objections(listing: Listing, objection: Objection) -> Listing:
    kept, rejected = [], list(listing.rejected)
    for clip in listing.clips:
        if reason := objection(clip):
            rejected.append(Rejected(clip.source, clip.line, clip.name, reason))
        else:
            kept.append(clip)
    return Listing(listing.source, kept, sorted(rejected, key=lambda row: row.line))


def _require_enough(listing: Listing, max_rejected: float) -> Listing:
    lost, rows = len(listing.rejected), len(listing.rejected) + len(listing.clips)
    if not rows:
        raise UserError(f"{listing.source} lists no clips.")
    if not listing.clips or lost > max_rejected * rows:
        remedy = "Mend them, or raise data.max_rejected." if listing.clips else "Mend them."
        examples = "".join(f"\n  {row}" for row in listing.rejected[:5])
        raise UserError(f"{lost} of the {rows} rows of {listing.source} cannot be used. {remedy}{examples}")
    return listing


def _hold_out(listing: Listing, share: float) -> tuple[list[Clip], list[Clip]]:
    """By a hash of each clip's name, so that adding clips does not move the others around."""
    lots = {clip.name: xxhash.xxh3_64_intdigest(clip.name.encode()) / 2**64 for clip in listing.clips}
    if len(lots) < 2:
        raise UserError(f"{listing.source} has only one usable clip, and one is held out. Add clips, or set data.eval.")
    count = min(max(1, sum(lot < share for lot in lots.values())), MOST_HELD_OUT, len(lots) - 1)
    chosen = set(sorted(lots, key=lots.__getitem__)[:count])
    return [c for c in listing.clips if c.name not in chosen], [c for c in listing.clips if c.name in chosen]


def _cache_key(clip: Clip) -> bytes:
    status = clip.audio.path.stat()
    return xxhash.xxh3_128_digest(f"{clip.audio.path}|{status.st_size}|{status.st_mtime_ns}".encode())
