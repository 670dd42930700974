"""Read and write the hparams.py and weights of the fatchord/WaveRNN repository, which has a Tacotron and a vocoder."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dstts.api import Bases, Clue, FirstConfig, Folder, InitOptions, UserError, files
from dstts.families import mel_models, renaming

HPARAMS = "hparams.py"
WEIGHTS = "latest_weights.pyt"
# These are the repository's default settings. Its scripts read all of them, whichever model they train.
DEFAULTS: dict[str, Any] = {
    **{"wav_path": "wavs/", "data_path": "data/"},
    **{"voc_model_id": "dstts", "tts_model_id": "dstts", "ignore_tts": False},
    **{"sample_rate": 22050, "n_fft": 2048, "fft_bins": 1025, "hop_length": 275, "win_length": 1100, "num_mels": 80},
    **{"fmin": 40, "min_level_db": -100, "ref_level_db": 20, "peak_norm": False},
    **{"voc_mode": "MOL", "bits": 9, "mu_law": True, "voc_upsample_factors": (5, 5, 11), "voc_pad": 2},
    **{"voc_rnn_dims": 512, "voc_fc_dims": 512, "voc_compute_dims": 128, "voc_res_out_dims": 128, "voc_res_blocks": 10},
    **{"voc_batch_size": 32, "voc_lr": 1e-4, "voc_seq_len": 1375, "voc_clip_grad_norm": 4},
    **{"voc_total_steps": 1_000_000, "voc_checkpoint_every": 25_000},
    **{"voc_gen_at_checkpoint": 5, "voc_test_samples": 50},
    **{"voc_gen_batched": True, "voc_target": 11_000, "voc_overlap": 550},
    **{"tts_embed_dims": 256, "tts_encoder_dims": 128, "tts_decoder_dims": 256, "tts_postnet_dims": 128},
    **{"tts_lstm_dims": 512, "tts_encoder_K": 16, "tts_postnet_K": 8, "tts_num_highways": 4, "tts_dropout": 0.5},
    **{"tts_cleaner_names": ["english_cleaners"], "tts_stop_threshold": -3.4, "tts_max_mel_len": 1250},
    **{"tts_bin_lengths": True, "tts_clip_grad_norm": 1.0, "tts_checkpoint_every": 2000},
    # Each entry is (reduction factor, learning rate, last step, batch size).
    "tts_schedule": [(7, 1e-3, 10_000, 32), (5, 1e-4, 100_000, 32), (2, 1e-4, 180_000, 16), (2, 1e-4, 350_000, 8)],
}
_OPTIONAL = ("tts_stop_threshold", "tts_dropout", "voc_seq_len")  # Weights can be read without these.
_MEL = {
    **{"sample_rate": "sample_rate", "fft": "n_fft", "window": "win_length", "hop": "hop_length"},
    **{"bands": "num_mels", "lowest": "fmin"},
}
MEL = {key: DEFAULTS[upstream] for key, upstream in _MEL.items()} | {"highest": None}

_TENSORS = {"tacotron": "encoder.cbhg.", "wavernn": "upsample.resnet."}
_COQUI_RECIPES = ("Tacotron2Config", "GPTTrainerConfig")  # These may set a hop_length too.
# Each entry also gives the prefix of that other model's settings.
_OTHER_MODEL = {"tacotron": ("wavernn", "voc_"), "wavernn": ("tacotron", "tts_")}


def recognises(family: str, clue: Clue) -> bool:
    """Tell whether a config, script or weights file is for a model of the given family, Tacotron or WaveRNN."""
    if clue.script is None:
        return mel_models.names_family(clue, family) or clue.has_tensor(_TENSORS[family])
    if any(map(clue.script.calls, _COQUI_RECIPES)):
        return False
    names = set(clue.script.names)
    if names & {"tts_schedule", "tts_embed_dims"}:
        return family == "tacotron"
    if "voc_mode" in names:
        return family == "wavernn"
    return family == "tacotron" and "hop_length" in names


class Hparams:
    """Look up the settings of a fatchord/WaveRNN hparams.py by parsing the file, without running it."""

    def __init__(self, path: Path | None, describes_weights: bool = True) -> None:
        """Open a hparams.py, or use only the defaults if `path` is None.

        If the file `describes_weights`, a missing setting is an error instead of taking its default.
        """
        self._script = files.Script(path) if path else None
        self._describes_weights = describes_weights
        self._looked_up: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        self._looked_up.add(name)
        if self._script and name in self._script.names:
            return self._script.value(name)
        if self._script and self._describes_weights and name not in _OPTIONAL:
            raise UserError(
                f"{self._script.path} does not set {name}. Put the hparams.py of these weights beside them."
            )
        return DEFAULTS[name]

    def unread(self, ignored_prefix: str) -> list[str]:
        """Return the names of the file's settings that were never looked up, except those with the given prefix."""
        names = self._script.names if self._script else []
        return [name for name in names if name not in self._looked_up and not name.startswith(ignored_prefix)]


def audio_settings(hparams: Hparams) -> dict[str, Any]:
    """Translate the audio settings of a hparams.py into keys of the `model` section."""
    return {
        "mel": {key: hparams[upstream] for key, upstream in _MEL.items()} | {"highest": None},
        "depth_db": hparams["min_level_db"],
        "audio": {"peak": 1 if hparams["peak_norm"] else None},
    }


def config_from_hparams(
    bases: Bases[Any],
    config_of: Callable[[Hparams], dict[str, Any]],
    options: InitOptions,
) -> FirstConfig:
    """Convert a hparams.py without weights into the config that `dstts init` writes for training from scratch."""
    path = Path(options.required_base())
    other, other_prefix = _OTHER_MODEL[bases.family]
    hparams = Hparams(path, describes_weights=False)
    try:
        config = config_of(hparams)
    except (TypeError, ValueError, ArithmeticError) as error:
        raise UserError(f"{path} has a setting of the wrong kind ({error}). Compare it with upstream's.") from error
    notes = [
        f"Converted from {path}. It trains from scratch. To fine-tune, give the weights as --base.",
        f"The settings that begin with {other_prefix} are for `--family {other}`.",
        *mel_models.ignored_settings_note(hparams.unread(other_prefix)),
    ]
    return FirstConfig(config | {"model": mel_models.model_section(bases, config["model"], path)}, warnings=notes)


class WeightsFile(NamedTuple):
    file: Path
    tensors: dict[str, Tensor]
    hparams: Hparams
    notes: list[str]


def read_weights(path: Path, description: str) -> WeightsFile:
    """Read a fatchord/WaveRNN weights file, together with the hparams.py in its folder or up to two folders above."""
    file = (path / WEIGHTS if path.is_dir() else path).absolute()
    if not file.is_file() or file.suffix.lower() == ".zip":
        raise UserError(
            f"{path} is no {description} of fatchord/WaveRNN. Give its {WEIGHTS}, unpacked, or that file's folder."
        )
    tensors = renaming.only_tensors(files.read_pickle(file), file, description)
    tensors.pop("step", None)
    # In a checkout of the repository, the weights are two folders below hparams.py.
    found = next(filter(Path.is_file, (folder / HPARAMS for folder in file.parents[:3])), None)
    notes = [] if found else [f"there is no {HPARAMS} near {file}, so the upstream defaults are assumed."]
    return WeightsFile(file, tensors, Hparams(found), notes)


def as_folder(
    settings: Any, tensors: Mapping[str, Tensor], hparams: Mapping[str, Any], config: Mapping[str, Any]
) -> Folder:
    """Return the files of an export in fatchord/WaveRNN's format: a weights file and a hparams.py.

    `config` is the config of the dstts export that is being converted.
    """
    mel = settings.mel
    if mel.preemphasis or mel.top != mel.sample_rate / 2:
        raise UserError(
            "fatchord/WaveRNN's mels have no pre-emphasis and reach to half the sample rate, and this model's differ. "
            "Use --format dstts."
        )
    audio = {upstream: getattr(mel, key) for key, upstream in _MEL.items()}
    audio |= {"fft_bins": mel.fft // 2 + 1, "min_level_db": settings.depth_db, "peak_norm": bool(settings.audio.peak)}
    state = {**tensors, "step": torch.tensor([config["step"]])}
    marker = {"format": f"dstts-fatchord-{config['family']}", "format_version": 1}
    script = "".join(f"{name} = {value!r}\n" for name, value in (DEFAULTS | audio | dict(hparams)).items())
    return Folder(marker, {WEIGHTS: partial(files.write_pickle, state), HPARAMS: script.encode()})
