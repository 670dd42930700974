"""The command that serves a model over HTTP."""

from functools import partial
from typing import Annotated

from typer import Option

from dstts.cli.options import Device, Lexicon, Model, OfRun, Vocoder, parse_step


def serve(
    model: Model,
    host: Annotated[str, Option(help="Any but a loopback address needs a key.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    key: Annotated[str | None, Option(envvar="DSTTS_API_KEY", help="What clients must give as their API key.")] = None,
    allow_origin: Annotated[
        list[str] | None, Option(metavar="ORIGIN", help="Let web pages of this origin call the server (CORS).")
    ] = None,
    voice: Annotated[
        list[str] | None,
        Option(metavar="NAME=SOURCE", help="Add a voice: a recording, a .voice file, a speaker or a blend."),
    ] = None,
    lexicon: Lexicon = None,
    max_characters: Annotated[int, Option(min=1, max=300_000, help="The longest text of a request.")] = 4096,
    queue: Annotated[int, Option(min=1, help="The most requests that are spoken or wait at a time.")] = 16,
    step: OfRun = None,
    device: Device = None,
    vocoder: Vocoder = None,
) -> None:
    """Answer OpenAI's POST /v1/audio/speech with this model."""
    chosen = parse_step(step)

    from dstts.synthesis import load
    from dstts.text import lexicon as lexicons
    from dstts.tools import serve

    serve.serve(
        partial(load, model, device=device, vocoder=vocoder, step=chosen),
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
