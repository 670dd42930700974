from pathlib import Path
from typing import Annotated

import typer

from dstts.errors import UserError

Vocoder = Annotated[str | None, typer.Option(help="For a Tacotron: a WaveRNN. Default: griffin-lim.")]


def speak(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="An export, or anything that model.base takes.")],
    out: Annotated[Path | None, typer.Option(help="An audio file for --text; a folder for --lines.")] = None,
    text: Annotated[str | None, typer.Option(help="What to say.")] = None,
    lines: Annotated[Path | None, typer.Option(help="A text file. Its lines become 0001.wav, 0002.wav, ...")] = None,
    voice: Annotated[list[str] | None, typer.Option(help="A trained speaker, or recordings to imitate.")] = None,
    language: Annotated[str | None, typer.Option(help="Default: the language that was trained.")] = None,
    temperature: Annotated[float | None, typer.Option(help="Default: the model's own. 0 never varies.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="Another seed gives another take.")] = 0,
    device: Annotated[str | None, typer.Option(help="cpu, cuda or cuda:N. Default: a GPU if there is one.")] = None,
    vocoder: Vocoder = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print each piece as the model would read it.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace audio that dstts did not make.")] = False,
) -> None:
    """Synthesise speech from an export, or from a published model as it is."""
    if (text is None) == (lines is None):
        raise UserError("give either --text or --lines.")

    if out is None and not dry_run:
        raise UserError("give --out, or --dry-run to see how the text is read.")
    from dstts.files import read_lines
    from dstts.synthesis import load
    from dstts.tools import speak as takes

    if dry_run or out is None:
        texts, synthesizer = read_lines(lines) if lines else [text or ""], load(model, device=device or "cpu")
        for words in texts:
            for piece in synthesizer.read(words, language=language):
                print(piece)
        return
    planned = takes.plan_takes(text, lines, out, voice or [], overwrite)
    synthesizer = load(model, device=device, vocoder=vocoder)
    options = {"voice": voice, "language": language, "temperature": temperature, "seed": seed}
    if lines:
        takes.speak_script(synthesizer, planned, overwrite, **options)
    else:
        takes.speak_with_progress(synthesizer, planned[out], **options).save(out, overwrite=overwrite)
        print(out)
