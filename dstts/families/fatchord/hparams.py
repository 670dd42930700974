"""Its hparams.py. That is a program, which is read without running it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dstts.config.scripts import Script
from dstts.errors import UserError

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
_OPTIONAL = ("tts_stop_threshold", "tts_dropout", "voc_seq_len")  # Its weights can be read without these.


class Hparams:
    def __init__(self, path: Path | None, of_weights: bool = True) -> None:
        """Without a file, it has the defaults. One that describes weights must not rely on them."""
        self._script, self._of_weights = Script(path) if path else None, of_weights
        self._asked: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        self._asked.add(name)
        if self._script and name in self._script.names:
            return self._script.value(name)
        if self._script and self._of_weights and name not in _OPTIONAL:
            raise UserError(
                f"{self._script.path} does not set {name}. Put the hparams.py of these weights beside them."
            )
        return DEFAULTS[name]

    def unread(self, of_other_model: str) -> list[str]:
        """The settings that nobody has asked for, apart from those that begin so."""
        names = self._script.names if self._script else []
        return [name for name in names if name not in self._asked and not name.startswith(of_other_model)]


def as_source(values: Mapping[str, Any]) -> bytes:
    return "".join(f"{name} = {value!r}\n" for name, value in (DEFAULTS | dict(values)).items()).encode()
