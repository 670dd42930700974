"""Log metrics and samples to Weights & Biases and TensorBoard, from background threads that cannot stall training."""

import os
import queue
import threading
import traceback
import uuid
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from operator import methodcaller
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile
import yaml
from PIL import Image

from dstts import files
from dstts.api import Config, UserError
from dstts.console import Console
from dstts.errors import describe
from dstts.evaluation.records import BASE, FOLDER, PICTURE, RECORDINGS, SOUND, Evaluation, read_record
from dstts.evaluation.redaction import redact_config

WANDB_ID = "wandb-id.txt"
MAX_QUEUED_CALLS = 100_000  # A tracker that falls further behind is taken to hang.
SECONDS_TO_FINISH = 120


class SampleFiles(NamedTuple):
    name: str
    caption: str
    sound: Path
    picture: Path


class _Wandb:
    def __init__(self, config: Config, resumed_step: int) -> None:
        settings = config.trackers.wandb
        assert settings is not None
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # Otherwise wandb reports errors, even offline.
        os.environ.setdefault("WANDB_LOGIN_TIMEOUT", "1")  # The login prompt ignores `init`'s own timeout.
        import wandb

        path = config.run_dir / WANDB_ID
        if not path.exists():
            files.write_bytes(path, f"{uuid.uuid4().hex[:12]}\n".encode())
        self._wandb = wandb
        self._run = wandb.init(
            id=files.read_text(path).strip(),
            resume="allow",
            project=settings.project,
            entity=settings.entity,
            name=settings.name or config.run_dir.name,
            tags=settings.tags,
            mode="offline" if settings.offline else None,
            dir=config.run_dir,
            config=redact_config(config.model_dump(mode="json")),
            # wandb's metadata would hold the command line, the working folder and the path of Python.
            settings=wandb.Settings(console="off", save_code=False, disable_git=True, x_disable_meta=True),
        )
        if self._run.disabled:  # A disabled run would silently discard everything.
            raise UserError(
                "it has no login, or WANDB_MODE disables it. Run `wandb login`, or set trackers.wandb.offline=true."
            )
        # wandb's built-in step can only increase, but a resumed run repeats the steps since its checkpoint.
        self._run.define_metric("*", step_metric="step")

    def scalars(self, line: Mapping[str, Any]) -> None:
        self._run.log(dict(line))

    def samples(self, step: int, samples: list[SampleFiles]) -> None:
        media: dict[str, Any] = {"step": step}
        for name, caption, sound, picture in samples:
            media[f"audio/{name}"] = self._wandb.Audio(str(sound), caption=caption)
            media[f"pictures/{name}"] = self._wandb.Image(str(picture), caption=caption)
        self._run.log(media)

    def close(self, failed: bool) -> None:
        self._run.finish(exit_code=int(failed))


class _TensorBoard:
    def __init__(self, config: Config, resumed_step: int) -> None:
        try:
            from torch.utils.tensorboard import SummaryWriter
        except ImportError as error:
            raise UserError("it is not installed. Install dstts[tensorboard].") from error
        self._writer = SummaryWriter(config.run_dir / "tensorboard", purge_step=resumed_step + 1, flush_secs=30)
        tree = redact_config(config.model_dump(mode="json", exclude_none=True))
        text = yaml.safe_dump(tree, sort_keys=False, allow_unicode=True)
        self._writer.add_text("config", f"```\n{text}```", resumed_step)

    def scalars(self, line: Mapping[str, Any]) -> None:
        for name, value in line.items():
            if name != "step" and isinstance(value, int | float):
                self._writer.add_scalar(name, value, line["step"])

    def samples(self, step: int, samples: list[SampleFiles]) -> None:
        for name, caption, sound, picture in samples:
            audio, rate = soundfile.read(sound, dtype="float32")
            self._writer.add_audio(f"audio/{name}", audio.clip(-1, 1), step, sample_rate=rate)
            with Image.open(picture) as image:
                self._writer.add_image(f"pictures/{name}", np.array(image.convert("RGB")), step, dataformats="HWC")
            self._writer.add_text(
                f"texts/{name}", f"    {' '.join(caption.split())}", step
            )  # Indent to avoid Markdown.
        self._writer.flush()

    def close(self, failed: bool) -> None:
        self._writer.close()


Tracker = _Wandb | _TensorBoard


class _Worker:
    """Forward calls to one experiment tracker in a background thread. After a failure, warn once and drop the rest."""

    def __init__(self, name: str, start: Callable[[], Tracker], console: Console) -> None:
        self._name = name
        self._console = console
        self._disabled = False
        self._calls: queue.SimpleQueue[Callable[[Tracker], None] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, args=(start,), name=name, daemon=True)
        self._thread.start()

    def send(self, call: Callable[[Tracker], None]) -> None:
        if self._calls.qsize() > MAX_QUEUED_CALLS:
            self._disable("it does not answer.")
        if not self._disabled:
            self._calls.put(call)

    def close(self, failed: bool) -> None:
        self.send(methodcaller("close", failed))
        self._calls.put(None)
        self._thread.join(0 if self._disabled else SECONDS_TO_FINISH)
        if self._thread.is_alive():
            self._disable(f"it did not finish within {SECONDS_TO_FINISH} s.")

    def _work(self, start: Callable[[], Tracker]) -> None:
        try:
            tracker = start()
            while call := self._calls.get():
                call(tracker)
        except Exception as error:  # noqa: BLE001 (a failed tracker must not end the run)
            self._console.log(traceback.format_exc())
            self._disable(describe(error))

    def _disable(self, reason: str) -> None:
        if not self._disabled:
            self._disabled = True
            self._console.warn(f"the run goes on without {self._name}: {reason}")


class Trackers:
    """Send metrics and audio samples to each experiment tracker that the config enables, on rank 0 only."""

    def __init__(self, config: Config, resumed_step: int, console: Console, rank: int = 0) -> None:
        kinds: dict[str, Callable[..., Tracker]] = {"wandb": _Wandb, "tensorboard": _TensorBoard}
        self._workers = [
            _Worker(name, partial(kind, config, resumed_step), console)
            for name, kind in kinds.items()
            if rank == 0 and getattr(config.trackers, name)
        ]
        self._folder = config.run_dir / FOLDER
        self._unsent = [RECORDINGS, BASE]

    def scalars(self, line: Mapping[str, Any]) -> None:
        for worker in self._workers:
            worker.send(methodcaller("scalars", line))

    def samples(self, step: int) -> None:
        """Send the samples of one step's evaluation. The first call also sends the recordings and the base model's."""
        if not (self._folder / f"step-{step}").exists():
            return
        names = [f"step-{step}", *self._unsent]
        self._unsent = []
        for worker in self._workers:
            worker.send(lambda tracker: tracker.samples(step, [each for name in names for each in self._read(name)]))

    def close(self, failed: bool) -> None:
        for worker in self._workers:
            worker.close(failed)

    def _read(self, name: str) -> Iterator[SampleFiles]:
        folder = self._folder / name
        evaluation = read_record(Evaluation, folder)
        for take in evaluation.takes if evaluation else ():
            key = take.prompt.key
            yield SampleFiles(
                f"{key}-{name}" if name in (RECORDINGS, BASE) else key,
                f"{take.prompt.speaker}: {take.prompt.text}",
                folder / f"{key}{SOUND}",
                folder / f"{key}{PICTURE}",
            )
