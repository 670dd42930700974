"""Its hparams.py. That is a program, which is read without running it."""

import ast
import operator
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from dstts.errors import UserError
from dstts.files import read_text

FILE = "hparams.py"
# Those that it comes with. Its scripts read them all, whichever model they are for.
DEFAULTS: dict[str, Any] = {
    **{
        "wav_path": "wavs/",
        "data_path": "data/",
        "voc_model_id": "dstts",
        "tts_model_id": "dstts",
        "ignore_tts": False,
    },
    **{"sample_rate": 22050, "n_fft": 2048, "fft_bins": 1025, "hop_length": 275, "win_length": 1100, "num_mels": 80},
    **{"fmin": 40, "min_level_db": -100, "ref_level_db": 20, "peak_norm": False},
    **{"voc_mode": "MOL", "bits": 9, "mu_law": True, "voc_upsample_factors": (5, 5, 11), "voc_pad": 2},
    **{"voc_rnn_dims": 512, "voc_fc_dims": 512, "voc_compute_dims": 128, "voc_res_out_dims": 128, "voc_res_blocks": 10},
    **{
        "voc_batch_size": 32,
        "voc_lr": 1e-4,
        "voc_seq_len": 1375,
        "voc_clip_grad_norm": 4,
        "voc_total_steps": 1_000_000,
    },
    **{"voc_checkpoint_every": 25_000, "voc_gen_at_checkpoint": 5, "voc_test_samples": 50},
    **{"voc_gen_batched": True, "voc_target": 11_000, "voc_overlap": 550},
    **{"tts_embed_dims": 256, "tts_encoder_dims": 128, "tts_decoder_dims": 256, "tts_postnet_dims": 128},
    **{"tts_lstm_dims": 512, "tts_encoder_K": 16, "tts_postnet_K": 8, "tts_num_highways": 4, "tts_dropout": 0.5},
    **{"tts_cleaner_names": ["english_cleaners"], "tts_stop_threshold": -3.4, "tts_max_mel_len": 1250},
    **{"tts_bin_lengths": True, "tts_clip_grad_norm": 1.0, "tts_checkpoint_every": 2000},
    # (reduction, rate, last step, clips)
    "tts_schedule": [(7, 1e-3, 10_000, 32), (5, 1e-4, 100_000, 32), (2, 1e-4, 180_000, 16), (2, 1e-4, 350_000, 8)],
}
_ADDED_LATER = ("tts_stop_threshold",)  # Its older versions lack this.
_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
}


class Hparams:
    """A value is worked out when it is asked for, so that lines which dstts does not need cannot fail."""

    def __init__(self, path: Path | None) -> None:
        """Without a file, it has the defaults."""
        self._path = path
        try:
            statements = ast.parse(read_text(path)).body if path else []
        except (SyntaxError, ValueError, RecursionError) as error:
            raise UserError(f"{path}, line {getattr(error, 'lineno', 1)}: this is not valid Python.") from error
        self._assignments = [
            (target.id, statement.value)
            for statement in statements
            if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value
            for target in (statement.targets if isinstance(statement, ast.Assign) else [statement.target])
            if isinstance(target, ast.Name)
        ]

    def __getitem__(self, name: str) -> Any:
        if (place := self._last(name, len(self._assignments))) is None:
            if self._path and name not in _ADDED_LATER:
                raise UserError(f"{self._path} does not set {name}. Put the hparams.py of these weights beside them.")
            return DEFAULTS[name]
        node = self._assignments[place][1]
        try:
            return self._value(node, place)
        except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
            problem = f"dstts does not run this file, and cannot work out {name}. Write its value there."
            raise UserError(f"{self._path}, line {node.lineno}: {problem}") from error

    def _last(self, name: str, before: int) -> int | None:
        return next((place for place in reversed(range(before)) if self._assignments[place][0] == name), None)

    def _value(self, node: ast.expr, place: int) -> Any:
        match node:
            case ast.Name(name) if (earlier := self._last(name, place)) is not None:
                return self._value(self._assignments[earlier][1], earlier)
            case ast.BinOp(left, operation, right) if type(operation) in _ARITHMETIC:
                sides = self._value(left, place), self._value(right, place)
                if all(isinstance(side, int | float) for side in sides):
                    return _ARITHMETIC[type(operation)](*sides)
        return ast.literal_eval(node)


def as_source(values: Mapping[str, Any]) -> bytes:
    return "".join(f"{name} = {value!r}\n" for name, value in (DEFAULTS | dict(values)).items()).encode()
