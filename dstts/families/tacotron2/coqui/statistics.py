"""Coqui's scale_stats.npy: the mean and deviation of each band, in a pickled dictionary."""

import io
import pickle
from pathlib import Path
from typing import Any

import numpy as np

from dstts.errors import UserError, first_line
from dstts.files import reading

_ALLOWED = {"_reconstruct": np.empty(0).__reduce__()[0], "ndarray": np.ndarray, "dtype": np.dtype}


class _ArraysOnly(pickle.Unpickler):
    """Reading it with numpy would run whatever code the file names."""

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] != "numpy" or name not in _ALLOWED:
            raise pickle.UnpicklingError(f"it holds {module}.{name}, and not only arrays")
        return _ALLOWED[name]


def read_statistics(path: Path) -> dict[str, list[float]]:
    with reading(path):
        file = io.BytesIO(path.read_bytes())
    try:
        np.lib.format.read_magic(file)
        np.lib.format.read_array_header_1_0(file)
        stored = _ArraysOnly(file).load().item()
        return {"mean": stored["mel_mean"].tolist(), "deviation": stored["mel_std"].tolist()}
    except (pickle.UnpicklingError, ValueError, EOFError, LookupError, AttributeError, TypeError) as error:
        raise UserError(f"cannot read {path} as Coqui's mel statistics ({first_line(error)}).") from error


def statistics_file(mean: tuple[float, ...], deviation: tuple[float, ...], bins: int) -> bytes:
    """Coqui asks for those of the linear spectrogram too, which its Tacotron2 does not use."""
    stored: Any = {"mel_mean": np.array(mean), "mel_std": np.array(deviation), "audio_config": {}}
    np.save(file := io.BytesIO(), stored | {"linear_mean": np.zeros(bins), "linear_std": np.ones(bins)})
    return file.getvalue()
