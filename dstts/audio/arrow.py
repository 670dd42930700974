"""Arrow files, as `datasets` writes them with `save_to_disk`. They are mapped, so any row can be read at once."""

from functools import lru_cache
from pathlib import Path
from typing import Any

from dstts import files
from dstts.errors import UserError, first_line


def is_arrow(path: Path | str) -> bool:
    return str(path).lower().endswith(".arrow")


def mapped_table(path: Path | str) -> Any:
    """Return the file as a `pyarrow.Table`, without reading its data."""
    with files.reading(path):
        status = Path(path).stat()
    return _mapped(str(path), status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=256)
def _mapped(path: str, size: int, modified: int) -> Any:
    """`size` and `modified` key the cache."""
    import pyarrow
    import pyarrow.ipc

    try:
        with pyarrow.memory_map(path) as file:  # The table keeps the mapping alive.
            is_stream = file.read_at(6, 0) != b"ARROW1"
            reader = pyarrow.ipc.open_stream(file) if is_stream else pyarrow.ipc.open_file(file)
            return reader.read_all()
    except (OSError, pyarrow.ArrowException) as error:
        raise UserError(f"cannot read {path} as Arrow: {first_line(error)}. Copy or save it again.") from error
