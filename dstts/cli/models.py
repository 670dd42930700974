"""Define the commands that export a trained model, generate speech with it, serve it and score it."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Context, Option

import dstts
from dstts.cli.options import (
    AudioDir,
    Columns,
    Device,
    Encoding,
    Format,
    Lexicon,
    Model,
    ModelStep,
    Run,
    Separator,
    Step,
    Vocoder,
    dataset_keys,
)


def export(
    context: Context,
    run: Run,
    out: Annotated[Path, Option(help="A new or empty folder, or an earlier export of this run to update.")],
    format: Annotated[
        str, Option(help="dstts, or one of the family's other formats, such as coqui or onnx.")
    ] = "dstts",
    step: Step = None,
    include_recordings: Annotated[
        bool,
        Option(
            "--include-recordings", help="For an llm that clones voices: add one clip and its transcript per voice."
        ),
    ] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an export that another run wrote.")] = False,
) -> None:
    """Write a checkpoint's model as consolidated fp32 weights."""
    from dstts.tools.export import export_run

    exported = export_run(
        run, out, step, format, overwrite=overwrite, include_recordings=include_recordings, **context.obj
    )
    print(f"exported step {exported.step} to {out}, from the {exported.phase_at(exported.step)} phase")


def speak(
    model: Model,
    out: Annotated[Path | None, Option(help="An audio file, or a folder for --lines.")] = None,
    text: Annotated[str | None, Option(help="The text to speak.")] = None,
    file: Annotated[Path | None, Option(help="A plain text or Markdown file, to read as one recording.")] = None,
    lines: Annotated[Path | None, Option(help="A text file. Its lines become 0001.wav, 0002.wav, ...")] = None,
    voice: Annotated[list[str] | None, Option(help="A speaker, a blend such as a+b, or recordings to imitate.")] = None,
    language: Annotated[str | None, Option(help="The text's language. Default: that of the voice.")] = None,
    temperature: Annotated[
        float | None, Option(help="The sampling temperature. 0 is deterministic. Default: the model's own.")
    ] = None,
    speed: Annotated[float, Option(help="The speaking rate, from 0.25 to 4.")] = 1.0,
    seed: Annotated[int, Option(min=0, help="Another seed gives another sample.")] = 0,
    lexicon: Lexicon = None,
    loudness: Annotated[float | None, Option(help="The loudness in LUFS, such as -19. Default: unchanged.")] = None,
    subtitles: Annotated[Path | None, Option(help="A .srt, .vtt or .json file to write the timestamps to.")] = None,
    step: ModelStep = None,
    keep_voice: Annotated[Path | None, Option(help="Save the cloned voice to this .voice file, for --voice.")] = None,
    device: Device = None,
    vocoder: Vocoder = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only print the text as the model would read it.")] = False,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace subtitles, a .voice file, or audio that dstts did not make.")
    ] = False,
) -> None:
    """Synthesise speech from an export, a run, or a published model as it is."""
    if sum(source is not None for source in (text, file, lines)) != 1:
        raise dstts.UserError("give one of --text, --file and --lines.")
    if subtitles and lines:
        raise dstts.UserError("--subtitles are for one recording, and --lines makes many. Use --file.")
    if out is None and not dry_run:
        raise dstts.UserError("give --out, or --dry-run to see how the text is read.")
    if keep_voice and (dry_run or not voice):
        raise dstts.UserError("--keep-voice saves what --voice gives, and does not go with --dry-run.")
    from dstts.tools.speak import SpeakRequest

    request = SpeakRequest(text, file, lines, voice or [], language, lexicon)
    if dry_run or out is None:
        request.print_readings(partial(dstts.load, model, device=device or "cpu", step=step))
        return
    options = {"temperature": temperature, "speed": speed, "seed": seed, "loudness": loudness}
    opened = partial(dstts.load, model, device=device, vocoder=vocoder, step=step)
    request.write(opened, out, subtitles, keep_voice, overwrite, options)


def evaluate(
    model: Model,
    data: Annotated[
        list[Path], Option(help="A dataset's folder or list, ideally one that the model was not trained on.")
    ],
    as_json: Annotated[bool, Option("--json", help="Print JSON, with every sentence.")] = False,
    base: Annotated[str | None, Option(help="A model to compare with: anything that model.base takes.")] = None,
    clips: Annotated[int, Option(min=1, help="How many of the dataset's texts to generate.")] = 50,
    lines: Annotated[Path | None, Option(help="A text file with more sentences, one per line.")] = None,
    voice: Annotated[list[Path] | None, Option(help="A recording of an unseen speaker, to test cloning.")] = None,
    clone: Annotated[bool, Option("--clone", help="Treat all speakers as unseen, and clone their voices.")] = False,
    recogniser: Annotated[str, Option(help="A Whisper model's Hub id or folder, or `none`.")] = "openai/whisper-small",
    digits_only: Annotated[bool, Option("--digits-only", help="Restrict the recogniser to English digits.")] = False,
    speaker_model: Annotated[
        str | None, Option(help="An x-vector model for speaker similarity. Default: Resemblyzer.")
    ] = None,
    out: Annotated[Path | None, Option(help="A new folder for the audio and its spectrograms.")] = None,
    seed: Annotated[int, Option(min=0, help="Another seed gives other samples.")] = 0,
    device: Device = None,
    language: Annotated[
        str | None, Option(help="The dataset's language. Default: the one in its list, or the model's.")
    ] = None,
    vocoder: Vocoder = None,
    step: ModelStep = None,
    format: Format = None,
    columns: Columns = None,
    separator: Separator = None,
    encoding: Encoding = None,
    audio_dir: AudioDir = None,
) -> None:
    """Score a model's word errors, runaway generations, speaker similarity and naturalness against real recordings."""
    from dstts.files import read_lines
    from dstts.tools.evaluate import evaluate_export, scores_as_json, scores_as_text

    keys = dataset_keys(format, columns, separator, encoding, audio_dir) | {"language": language}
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
        [keys | {"path": path} for path in data],
        settings,
        base=base,
        clone=clone,
        seed=seed,
        device=device,
        out=out,
        vocoder=vocoder,
        step=step,
    )
    print(scores_as_json(results) if as_json else scores_as_text(results))


def serve(
    model: Model,
    host: Annotated[str, Option(help="The address to listen on. A non-loopback address requires --key.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="The port to listen on. 0 picks a free one.")] = 8000,
    key: Annotated[str | None, Option(envvar="DSTTS_API_KEY", help="The API key that clients must send.")] = None,
    allow_origin: Annotated[
        list[str] | None, Option(metavar="ORIGIN", help="Let web pages of this origin call the server (CORS).")
    ] = None,
    voice: Annotated[
        list[str] | None,
        Option(metavar="NAME=SOURCE", help="Add a voice: a recording, a .voice file, a speaker or a blend."),
    ] = None,
    lexicon: Lexicon = None,
    max_characters: Annotated[int, Option(min=1, max=300_000, help="The maximum length of a request's text.")] = 4096,
    queue: Annotated[int, Option(min=1, help="The maximum number of requests that are running or waiting.")] = 16,
    step: ModelStep = None,
    device: Device = None,
    vocoder: Vocoder = None,
) -> None:
    """Serve a model over HTTP, with OpenAI's POST /v1/audio/speech API."""
    from dstts.text import lexicon as lexicons
    from dstts.tools import serve

    serve.serve(
        partial(dstts.load, model, device=device, vocoder=vocoder, step=step),
        model.resolve().name,
        host=host,
        port=port,
        key=key,
        origins=allow_origin or [],
        added_voices=voice or [],
        lexicon=lexicons.Lexicon.of(lexicon),
        longest_text=max_characters,
        queue=queue,
    )
