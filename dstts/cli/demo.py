from pathlib import Path
from typing import Annotated

import typer

from dstts.cli.train import Overrides
from dstts.errors import UserError


def demo(
    overrides: Overrides = None,
    data: Annotated[Path | None, typer.Option(help="Your recordings. Default: a synthetic voice's.")] = None,
    base: Annotated[str | None, typer.Option(help="The Kokoro to start from. Default: the ONNX repository.")] = None,
    language: Annotated[str | None, typer.Option(help="That of your recordings. Default: en.")] = None,
    family: Annotated[str, typer.Option(help="xtts, styletts2 and tacotron2 learn digits from nothing.")] = "kokoro",
    out: Annotated[Path, typer.Option(help="The demo's run folder.")] = Path("checkpoints/demo"),
    seed: Annotated[int, typer.Option(min=0, help="For the recordings and the training.")] = 0,
    ranks: Annotated[int | None, typer.Option(min=1, help="Processes. Default: 2, or 1 with a single GPU.")] = None,
    clips: Annotated[int | None, typer.Option(min=4, max=20_000, help="Of digits to learn. Default: 2000.")] = None,
    strings: Annotated[int | None, typer.Option(min=1, max=1000, help="Of unseen digits. Default: 50.")] = None,
) -> None:
    """Fine-tune Kokoro on a few minutes of speech, and hear it before and after."""
    if family != "kokoro":
        if data or base or language:
            raise UserError("--data, --base and --language are for Kokoro's demo. Leave --family out.")
        from dstts.tools.demo import digits

        raise typer.Exit(digits.run_demo(family, out, seed, ranks, clips or 2000, strings or 50, overrides or []))
    if clips or strings:
        raise UserError("--clips and --strings are for the demos that learn digits. Add --family xtts.")
    if language and not data:
        raise UserError("--language is that of your own recordings. Give them with --data.")
    from dstts.tools.demo import kokoro

    raise typer.Exit(kokoro.run_demo(data, base, (language or "en").lower(), out, seed, ranks, overrides or []))
