"""The commands that export a model, make it speak and score it."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Context, Option

from dstts.cli.options import (
    AudioDir,
    Columns,
    Device,
    Encoding,
    Format,
    Lexicon,
    Model,
    OfRun,
    Run,
    Separator,
    Step,
    Vocoder,
    dataset_keys,
    parse_step,
)
from dstts.errors import UserError


def export(
    context: Context,
    run: Run,
    out: Annotated[Path, Option(help="A new or empty folder, or an earlier export of this run to update.")],
    format: Annotated[str, Option(help="dstts, or one of the family's own, such as coqui or onnx.")] = "dstts",
    step: Step = None,
    include_recordings: Annotated[
        bool,
        Option("--include-recordings", help="For an llm that clones: add a clip and its transcript for each voice."),
    ] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an export that another run wrote.")] = False,
) -> None:
    """Write a checkpoint's model as consolidated fp32 weights."""
    chosen = parse_step(step)

    from dstts.tools.export import export_run

    exported = export_run(
        run, out, chosen, format, overwrite=overwrite, include_recordings=include_recordings, **context.obj
    )
    print(f"exported step {exported.step} to {out}, from the {exported.phase_at(exported.step)} phase")


def speak(
    model: Model,
    out: Annotated[Path | None, Option(help="An audio file, or a folder for --lines.")] = None,
    text: Annotated[str | None, Option(help="What to say.")] = None,
    file: Annotated[Path | None, Option(help="A plain text or Markdown file, to read as one recording.")] = None,
    lines: Annotated[Path | None, Option(help="A text file. Its lines become 0001.wav, 0002.wav, ...")] = None,
    voice: Annotated[list[str] | None, Option(help="A speaker, a blend such as a+b, or recordings to imitate.")] = None,
    language: Annotated[str | None, Option(help="Default: the voice's own.")] = None,
    temperature: Annotated[float | None, Option(help="Default: the model's own. 0 never varies.")] = None,
    speed: Annotated[float, Option(help="From 0.25 to 4.")] = 1.0,
    seed: Annotated[int, Option(min=0, help="Another seed gives another take.")] = 0,
    lexicon: Lexicon = None,
    loudness: Annotated[float | None, Option(help="In LUFS, such as -19. Default: the model's own level.")] = None,
    subtitles: Annotated[Path | None, Option(help="A .srt, .vtt or .json file for the times of the text.")] = None,
    step: OfRun = None,
    keep_voice: Annotated[Path | None, Option(help="Save the cloned voice to this .voice file, for --voice.")] = None,
    device: Device = None,
    vocoder: Vocoder = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Print each piece as the model would read it.")] = False,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace subtitles, a .voice file, or audio that dstts did not make.")
    ] = False,
) -> None:
    """Synthesise speech from an export, a run, or a published model as it is."""
    if sum(source is not None for source in (text, file, lines)) != 1:
        raise UserError("give one of --text, --file and --lines.")
    if subtitles and lines:
        raise UserError("--subtitles are for one recording, and --lines makes many. Use --file.")
    if out is None and not dry_run:
        raise UserError("give --out, or --dry-run to see how the text is read.")
    if keep_voice and (dry_run or not voice):
        raise UserError("--keep-voice saves what --voice gives, and does not go with --dry-run.")
    chosen = parse_step(step)

    from dstts.synthesis import load
    from dstts.tools.speak import SpeakRequest

    request = SpeakRequest(text, file, lines, voice or [], language, lexicon)
    if dry_run or out is None:
        request.print_readings(partial(load, model, device=device or "cpu", step=chosen))
        return
    options = {"temperature": temperature, "speed": speed, "seed": seed, "loudness": loudness}
    opened = partial(load, model, device=device, vocoder=vocoder, step=chosen)
    request.write(opened, out, subtitles, keep_voice, overwrite, options)


def evaluate(
    model: Model,
    data: Annotated[list[Path], Option(help="A dataset's folder or list, best one that was not trained on.")],
    as_json: Annotated[bool, Option("--json", help="Print JSON, with every sentence.")] = False,
    base: Annotated[str | None, Option(help="A model to compare with: anything that model.base takes.")] = None,
    clips: Annotated[int, Option(min=1, help="How many of the dataset's texts to say.")] = 50,
    lines: Annotated[Path | None, Option(help="A text file with more sentences, one to a line.")] = None,
    voice: Annotated[list[Path] | None, Option(help="A recording of a speaker who was not trained.")] = None,
    clone: Annotated[bool, Option("--clone", help="Take all speakers for unseen, whatever their names.")] = False,
    recogniser: Annotated[str, Option(help="A Whisper's Hub id or folder, or `none`.")] = "openai/whisper-small",
    digits_only: Annotated[bool, Option("--digits-only", help="It may write only English digits.")] = False,
    speaker_model: Annotated[str | None, Option(help="An x-vector model. Default: Resemblyzer.")] = None,
    out: Annotated[Path | None, Option(help="A new folder for the audio and its spectrograms.")] = None,
    seed: Annotated[int, Option(min=0, help="Another seed gives other takes.")] = 0,
    device: Device = None,
    language: Annotated[str | None, Option(help="The dataset's. Default: the list's, or the model's.")] = None,
    vocoder: Vocoder = None,
    step: OfRun = None,
    format: Format = None,
    columns: Columns = None,
    separator: Separator = None,
    encoding: Encoding = None,
    audio_dir: AudioDir = None,
) -> None:
    """Score an export: word errors, runaways, speaker similarity and naturalness, beside those of the recordings."""
    from dstts.files import read_lines
    from dstts.tools.evaluate import evaluate_export, scores_as_json, scores_as_text

    keys = dataset_keys(format, columns, separator, encoding, audio_dir) | {"language": language}
    datasets = [keys | {"path": path} for path in data]
    settings = {
        "clips": clips,
        "sentences": read_lines(lines) if lines else [],
        "voices": voice or [],
        "recogniser": None if recogniser.lower() == "none" else recogniser,
        "digits_only": digits_only,
        "speaker_model": speaker_model,
    }
    results = evaluate_export(
        model,
        datasets,
        settings,
        base=base,
        clone=clone,
        seed=seed,
        device=device,
        out=out,
        vocoder=vocoder,
        step=parse_step(step),
    )
    print(scores_as_json(results) if as_json else scores_as_text(results))
