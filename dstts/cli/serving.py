"""The command that serves a model over HTTP."""

from functools import partial
from typing import Annotated

from typer import Option

from dstts.cli.options import Device, Model, OfRun, Vocoder, parse_step


def serve(
    model: Model,
    host: Annotated[str, Option(help="Any but a loopback address needs a key.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    key: Annotated[str | None, Option(envvar="DSTTS_API_KEY", help="What clients must give as their API key.")] = None,
    voice: Annotated[
        list[str] | None, Option(metavar="NAME=SOURCE", help="Add a voice: a recording, a .voice file or a speaker.")
    ] = None,
    max_characters: Annotated[int, Option(min=1, max=300_000, help="The longest text of a request.")] = 4096,
    queue: Annotated[int, Option(min=1, help="The most requests that are spoken or wait at a time.")] = 16,
    step: OfRun = None,
    device: Device = None,
    vocoder: Vocoder = None,
) -> None:
    """Answer OpenAI's POST /v1/audio/speech with this model."""
    chosen = parse_step(step)

    from dstts.synthesis import load
    from dstts.tools import serve

    opened = partial(load, model, device=device, vocoder=vocoder, step=chosen)
    serve.serve(opened, model.resolve().name, voice or [], host, port, key, max_characters, queue)
