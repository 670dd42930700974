from pathlib import Path
from typing import Annotated

import typer

from dstts.errors import UserError

Vocoder = Annotated[str | None, typer.Option(help="For a Tacotron: a WaveRNN. Default: griffin-lim.")]


def speak(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="An export, or anything that model.base takes.")],
    out: Annotated[Path, typer.Option(help="An audio file for --text; a folder for --lines.")],
    text: Annotated[str | None, typer.Option(help="What to say.")] = None,
    lines: Annotated[Path | None, typer.Option(help="A text file. Its lines become 0001.wav, 0002.wav, ...")] = None,
    voice: Annotated[str | None, typer.Option(help="A trained speaker's name, or a recording to imitate.")] = None,
    language: Annotated[str | None, typer.Option(help="Default: the language that was trained.")] = None,
    temperature: Annotated[float | None, typer.Option(help="Default: the model's own. 0 never varies.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="Another seed gives another take.")] = 0,
    device: Annotated[str | None, typer.Option(help="cpu, cuda or cuda:N. Default: a GPU if there is one.")] = None,
    vocoder: Vocoder = None,
) -> None:
    """Synthesise speech from an export, or from a published model as it is."""
    if (text is None) == (lines is None):
        raise UserError("give either --text or --lines.")

    from dstts.files import read_lines
    from dstts.synthesis import load

    jobs = [(text or "", out)]
    if lines:
        jobs = [(line, out / f"{number:04}.wav") for number, line in enumerate(read_lines(lines), start=1)]
    synthesizer = load(model, device=device, vocoder=vocoder)
    for words, path in jobs:
        synthesizer.speak(words, voice=voice, language=language, temperature=temperature, seed=seed).save(path)
        print(path)
