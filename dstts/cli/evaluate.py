from pathlib import Path
from typing import Annotated

import typer

from dstts.cli.check import AudioDir, Columns, Encoding, Format, Separator
from dstts.cli.speak import Vocoder


def evaluate(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="An export, or anything that model.base takes.")],
    data: Annotated[list[Path], typer.Option(help="A dataset's folder or list, best one that was not trained on.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with every sentence.")] = False,
    base: Annotated[str | None, typer.Option(help="A model to compare with: anything that model.base takes.")] = None,
    clips: Annotated[int, typer.Option(min=1, help="How many of the dataset's texts to say.")] = 50,
    lines: Annotated[Path | None, typer.Option(help="A text file with more sentences, one to a line.")] = None,
    voice: Annotated[list[Path] | None, typer.Option(help="A recording of a speaker who was not trained.")] = None,
    clone: Annotated[bool, typer.Option("--clone", help="Take all speakers for unseen, whatever their names.")] = False,
    recogniser: Annotated[str, typer.Option(help="A Whisper's Hub id or folder, or `none`.")] = "openai/whisper-small",
    digits_only: Annotated[bool, typer.Option("--digits-only", help="It may write only English digits.")] = False,
    speaker_model: Annotated[str | None, typer.Option(help="An x-vector model. Default: Resemblyzer.")] = None,
    out: Annotated[Path | None, typer.Option(help="A new folder for the audio and its spectrograms.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="Another seed gives other takes.")] = 0,
    device: Annotated[str | None, typer.Option(help="cpu, cuda or cuda:N. Default: a GPU if there is one.")] = None,
    language: Annotated[str | None, typer.Option(help="The dataset's. Default: the list's, or the model's.")] = None,
    vocoder: Vocoder = None,
    kind: Format = None,
    columns: Columns = None,
    separator: Separator = None,
    encoding: Encoding = None,
    audio_dir: AudioDir = None,
) -> None:
    """Score an export: word errors, runaways, speaker similarity and naturalness, beside those of the recordings."""
    from dstts.files import read_lines
    from dstts.tools import evaluate as of_export

    dataset: dict[str, object] = {"language": language, "format": kind, "columns": columns, "separator": separator}
    dataset |= {"encoding": encoding, "audio_dir": audio_dir}
    settings = {
        "clips": clips,
        "sentences": read_lines(lines) if lines else [],
        "voices": voice or [],
        "recogniser": None if recogniser.lower() == "none" else recogniser,
        "digits_only": digits_only,
        "speaker_model": speaker_model,
    }
    results = of_export.evaluate_export(
        model,
        [dataset | {"path": path} for path in data],
        settings,
        base=base,
        clone=clone,
        seed=seed,
        device=device,
        out=out,
        vocoder=vocoder,
    )
    print(of_export.as_json(results) if as_json else of_export.as_text(results))
