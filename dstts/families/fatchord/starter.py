"""A config from a hparams.py alone."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from dstts.api.family import InitOptions
from dstts.data.clips import Clip
from dstts.errors import UserError
from dstts.families.fatchord.hparams import Hparams
from dstts.families.first_config import as_yaml, left_behind, remarks
from dstts.families.mel_models import Origins
from dstts.families.single_starter import model_section, opening

_OTHERS = {"tacotron": ("wavernn", "voc_"), "wavernn": ("tacotron", "tts_")}


def hparams_starter(
    origins: Origins[Any], config_of: Callable[[Hparams], dict[str, Any]], options: InitOptions, clips: Sequence[Clip]
) -> str:
    path, (other, its_prefix) = Path(options.required_base()), _OTHERS[origins.family]
    try:
        config = config_of(hparams := Hparams(path, of_weights=False))
    except (TypeError, ValueError, ArithmeticError) as error:
        raise UserError(f"{path} has a setting of the wrong kind ({error}). Compare it with the original's.") from error
    notes = [
        f"Converted from {path}. It trains from nothing: to fine-tune, give the weights as --base.",
        f"The settings that begin with {its_prefix} are for `--family {other}`.",
        *left_behind(hparams.unread(its_prefix)),
    ]
    model = model_section(origins, config.pop("model"), path)
    lines = [*opening(origins.family, options, clips), *remarks(notes), as_yaml({"model": model})]
    return "".join(f"{line}\n" for line in [*lines, *options.data_and_folder(), as_yaml(config)])
