import json
from pathlib import Path
from typing import Annotated

import typer

from dstts.cli.export import Step, parse_step


def suspects(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder, or one of its checkpoints.")],
    top: Annotated[int | None, typer.Option(min=1, help="How many to list. Default: 20, or with --json all.")] = None,
    step: Step = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """List the training clips that are least likely to say their transcripts, by the run's aligner."""
    chosen = parse_step(step)

    from dstts.data.clips import position
    from dstts.tools.suspects import rank_run

    ranking = rank_run(run, chosen, top or (None if as_json else 20))
    if as_json:
        print(json.dumps(ranking.model_dump(mode="json"), indent=2))
        return
    print(f"Of {ranking.ranked} clips at step {ranking.step}. The median mismatch is {ranking.median:.2f}.")
    for clip in ranking.clips:
        print(f"{clip.mismatch:6.2f}  {position(Path(clip.source), clip.line, clip.audio)}: {clip.text}")
