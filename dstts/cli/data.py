"""Define the commands that create a dataset and find problems in it."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dstts.cli.options import (
    AudioDir,
    Columns,
    Encoding,
    Format,
    Run,
    Separator,
    Step,
    Whisper,
    dataset_keys,
)
from dstts.config.segmenting import LONGEST, PAUSE, SHORTEST, WHISPER


def segment(
    recordings: Annotated[list[Path], Argument(metavar="LONG_AUDIO...", help="Recordings of one speaker.")],
    out: Annotated[Path, Option(help="The dataset's folder, for metadata.csv and wavs/.")],
    language: Annotated[str | None, Option(help="A language code such as en. Default: detected.")] = None,
    speaker: Annotated[str | None, Option(help="The voice's name. Default: the name of --out.")] = None,
    whisper: Whisper = WHISPER,
    min_seconds: Annotated[float, Option(help="The minimum length of a clip.")] = SHORTEST,
    max_seconds: Annotated[float, Option(help="The maximum length of a clip, at most 30.")] = LONGEST,
    min_pause: Annotated[float, Option(help="The shortest pause to cut at, in seconds.")] = PAUSE,
) -> None:
    """Cut long recordings at their pauses, and transcribe them into a dataset."""
    from dstts.tools.segment.cuts import Limits
    from dstts.tools.segment.dataset import make_dataset

    make_dataset(recordings, out, Limits(min_seconds, max_seconds, min_pause), whisper, language, speaker)


class Screen(StrEnum):
    SAMPLE = "sample"
    ALL = "all"
    NONE = "none"


def check(
    data: Annotated[Path | None, Argument(help="A dataset's folder, list or Hub id. Default: the config's.")] = None,
    config: Annotated[Path | None, Option(help="A run's YAML file, to apply its model's limits too.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON, with every clip and warning.")] = False,
    format: Format = None,
    columns: Columns = None,
    separator: Separator = None,
    encoding: Encoding = None,
    audio_dir: AudioDir = None,
    language: Annotated[str | None, Option(help="The recordings' language. Default: the list's, or en.")] = None,
    cache: Annotated[Path | None, Option(help="A folder for caching the analysis of the audio.")] = None,
    screen: Annotated[
        Screen,
        Option(
            help="Which clips to screen for other speakers, music and noise. `sample` takes up to 20 minutes of audio."
        ),
    ] = Screen.SAMPLE,
) -> None:
    """Show how a dataset is read, and what is wrong with it."""
    from dstts.tools.check import check_data, show

    keys = dataset_keys(format, columns, separator, encoding, audio_dir) | {"language": language}
    show(check_data(data, config, keys, cache, screen), as_json)


def suspects(
    run: Run,
    top: Annotated[int | None, Option(min=1, help="How many clips to list. Default: 20, or with --json all.")] = None,
    step: Step = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """List the training clips whose audio matches their transcript worst, according to the run's aligner."""
    from dstts.data.clips import position
    from dstts.tools.suspects import rank_run

    ranking = rank_run(run, step, top or (None if as_json else 20))
    if as_json:
        print(json.dumps(ranking.model_dump(mode="json"), indent=2))
        return
    print(f"Of {ranking.ranked} clips at step {ranking.step}. The median mismatch is {ranking.median:.2f}.")
    for clip in ranking.clips:
        print(f"{clip.mismatch:6.2f}  {position(Path(clip.source), clip.line, clip.audio)}: {clip.text}")
