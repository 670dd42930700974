"""The command that makes a voice from recordings."""

import os
import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from dstts.cli.options import Lexicon, RankCount
from dstts.config.segmenting import WHISPER
from dstts.errors import UserError


def tune(
    recordings: Annotated[
        list[str], Argument(metavar="RECORDINGS... [dotted.key=value]...", help="Folders, files or Hub ids, then keys.")
    ],
    base: Annotated[str, Option(help="The model to fine-tune: a folder, a Hub id or an export.")],
    out: Annotated[Path, Option(help="The folder for the dataset, the config, the run and the export.")],
    ranks: RankCount = None,
    language: Annotated[str | None, Option(help="A code such as en. Default: the lists', or Whisper's guess.")] = None,
    speaker: Annotated[str | None, Option(help="The voice's name. Default: the lists', or that of --out.")] = None,
    whisper: Annotated[
        str | None, Option(help=f"The Whisper that transcribes: a Hub id or a folder. Default: {WHISPER}.")
    ] = None,
    keep_all: Annotated[
        bool,
        Option("--keep-all", help="Train on other voices and on speech over music too, also those left out before."),
    ] = False,
    keep_noise: Annotated[bool, Option("--keep-noise", help="Do not denoise the clips of noisy recordings.")] = False,
    lexicon: Lexicon = None,
) -> None:
    """Make a voice from recordings: cut, transcribe, train and export. The same command goes on where it stopped."""
    overrides = [word for word in recordings if re.match(r"[\w.-]+=", word) and not os.path.lexists(word)]
    paths = [Path(word).expanduser() for word in recordings if word not in overrides]
    if not paths:
        raise UserError("give the recordings: folders, or audio files.")
    from dstts.tools import tune
    from dstts.tools.tune.dataset import Options

    options = Options(whisper, language, speaker, keep_all, keep_noise)
    raise Exit(tune.tune(paths, base, out, options, ranks, overrides, lexicon=lexicon))
