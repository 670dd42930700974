"""Copy files through the process group between nodes that do not share a disk."""

from functools import partial
from pathlib import Path

from dstts import files
from dstts.trainer.cluster.ranks import Ranks

CHUNK_BYTES = 1 << 26


def listing(folder: Path) -> dict[str, int]:
    """Return the size of every file under a folder, by relative path."""
    return {str(path.relative_to(folder)): path.stat().st_size for path in sorted(folder.rglob("*")) if path.is_file()}


def copy_files(ranks: Ranks, sender: int, sizes: dict[str, int], source: Path, target: Path, receives: bool) -> None:
    """Copy files from the sender's `source` folder to the `target` folder of each rank that `receives` them.

    Every rank must call this with the same `sizes`.
    """
    for name, size in sizes.items():
        for start in range(0, max(size, 1), CHUNK_BYTES):
            chunk = ranks.broadcast(_read(source / name, start) if ranks.rank == sender else None, sender)
            ranks.run_where(receives, partial(_write, target / name, start, chunk))


def pool_files(ranks: Ranks, folder: Path, writer: bool) -> None:
    """Copy files between the nodes' versions of a folder until every node has all the files."""
    listings = ranks.gather(listing(folder) if writer else None)
    held = {rank: sizes for rank, sizes in enumerate(listings) if sizes is not None}
    for name in sorted(set().union(*held.values())):
        if len(holders := [rank for rank, sizes in held.items() if name in sizes]) < len(held):
            lacking = writer and ranks.rank not in holders
            copy_files(ranks, holders[0], {name: held[holders[0]][name]}, folder, folder, lacking)


def _read(path: Path, start: int) -> bytes:
    with path.open("rb") as file:
        file.seek(start)
        return file.read(CHUNK_BYTES)


def _write(path: Path, start: int, chunk: bytes) -> None:
    with files.writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab" if start else "wb") as file:
            file.write(chunk)
