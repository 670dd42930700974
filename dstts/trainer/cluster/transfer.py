"""Copying files between nodes that share no disk, through the process group."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from dstts import files
from dstts.trainer.cluster.ranks import Ranks

CHUNK_BYTES = 1 << 26


def listing(folder: Path) -> dict[str, int]:
    """The size of each file under a folder."""
    return {str(path.relative_to(folder)): path.stat().st_size for path in sorted(folder.rglob("*")) if path.is_file()}


def copy_files(ranks: Ranks, sender: int, sizes: dict[str, int], source: Path, target: Path | None) -> None:
    """Every rank calls this with the same sizes. The sender reads `source`, and those with a `target` write there."""
    for name, size in sizes.items():
        for start in range(0, max(size, 1), CHUNK_BYTES):
            chunk = ranks.broadcast(_read(source / name, start) if ranks.rank == sender else None, sender)
            ranks.together(partial(_write, target and target / name, start, chunk))


def pool_files(ranks: Ranks, folder: Path, writer: bool) -> None:
    """Give each node's folder the files that only the others' have."""
    listings: Sequence[dict[str, int] | None] = ranks.gather(listing(folder) if writer else None)
    held = {rank: sizes for rank, sizes in enumerate(listings) if sizes is not None}
    for name in sorted(set().union(*held.values())):
        if len(holders := [rank for rank, sizes in held.items() if name in sizes]) < len(held):
            lacking = writer and ranks.rank not in holders
            copy_files(ranks, holders[0], {name: held[holders[0]][name]}, folder, folder if lacking else None)


def _read(path: Path, start: int) -> bytes:
    with path.open("rb") as file:
        file.seek(start)
        return file.read(CHUNK_BYTES)


def _write(path: Path | None, start: int, chunk: bytes) -> None:
    if path:
        with files.writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("ab" if start else "wb") as file:
                file.write(chunk)
