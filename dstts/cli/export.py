from pathlib import Path
from typing import Annotated, Literal

import typer

from dstts.errors import UserError

Step = Annotated[str | None, typer.Option(metavar="N|best", help="Default: the newest checkpoint.")]


def parse_step(step: str | None) -> int | Literal["best"] | None:
    if step not in (None, "best") and not (step and step.isdecimal()):
        raise UserError(f"--step takes a number or `best`, not '{step}'.")
    return "best" if step == "best" else int(step) if step else None


def export(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder, or one of its checkpoints.")],
    out: Annotated[Path, typer.Option(help="A new or empty folder, or an earlier export to update.")],
    format: Annotated[str, typer.Option(help="dstts, coqui, styletts2, kokoro, onnx or wavernn.")] = "dstts",
    step: Step = None,
    language_as: Annotated[
        list[str] | None, typer.Option(metavar="NEW=OLD", help="Store a new language under a tag that Coqui knows.")
    ] = None,
) -> None:
    """Write a checkpoint's model as consolidated fp32 weights."""
    pairs = [pair.lower().partition("=") for pair in language_as or []]
    if not all(map(all, pairs)):
        raise UserError("--language-as takes two language codes, such as sw=cs.")
    chosen = parse_step(step)

    from dstts.tools.export import export_run

    languages = {new: old for new, _, old in pairs}
    exported = export_run(run, out, chosen, format, languages)
    print(f"exported step {exported.step} to {out}, from the {exported.phase_at(exported.step)} phase")
