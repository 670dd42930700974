"""Weights & Biases and TensorBoard. They work in threads of their own, so that neither can hold up the training."""

import os
import queue
import threading
import traceback
import uuid
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from operator import methodcaller
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import soundfile
import yaml
from PIL import Image

from dstts import files
from dstts.config.schema import Config
from dstts.console import Console
from dstts.errors import UserError, describe
from dstts.evaluation.records import BASE, FOLDER, PICTURE, RECORDINGS, SOUND, Evaluation, read_record
from dstts.evaluation.redaction import redact_config

WANDB_ID = "wandb-id.txt"
MOST_WAITING = 100_000  # lines, behind a tracker that hangs
SECONDS_TO_FINISH = 120


class SampleFiles(NamedTuple):
    name: str
    caption: str
    sound: Path
    picture: Path


class Tracker(Protocol):
    def scalars(self, line: Mapping[str, Any]) -> None: ...

    def samples(self, step: int, samples: list[SampleFiles]) -> None: ...

    def close(self, failed: bool) -> None: ...


class _Wandb:
    def __init__(self, config: Config, resumed_step: int) -> None:
        settings = config.trackers.wandb
        assert settings is not None
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # It would report to its makers, even offline.
        os.environ.setdefault("WANDB_LOGIN_TIMEOUT", "1")  # Its prompt ignores the setting of that name in `init`.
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
            # Its metadata would hold the command line, the working folder and the path of Python.
            settings=wandb.Settings(console="off", save_code=False, disable_git=True, x_disable_meta=True),
        )
        if self._run.disabled:  # It would take every call, and keep nothing.
            raise UserError(
                "it has no login, or WANDB_MODE disables it. Run `wandb login`, or set trackers.wandb.offline=true."
            )
        # wandb's own step can only rise, and a resumed run takes again the steps since its checkpoint.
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
            self._writer.add_text(f"texts/{name}", f"    {' '.join(caption.split())}", step)  # indented, so no Markdown
        self._writer.flush()

    def close(self, failed: bool) -> None:
        self._writer.close()


class _Worker:
    """Passes calls on to one tracker. After its first failure it says so, and drops the rest."""

    def __init__(self, name: str, start: Callable[[], Tracker], console: Console) -> None:
        self._name = name
        self._console = console
        self._given_up = False
        self._calls: queue.SimpleQueue[Callable[[Tracker], None] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, args=(start,), name=name, daemon=True)
        self._thread.start()

    def send(self, call: Callable[[Tracker], None]) -> None:
        if self._calls.qsize() > MOST_WAITING:
            self._give_up("it does not answer.")
        if not self._given_up:
            self._calls.put(call)

    def close(self, failed: bool) -> None:
        self.send(methodcaller("close", failed))
        self._calls.put(None)
        self._thread.join(0 if self._given_up else SECONDS_TO_FINISH)
        if self._thread.is_alive():
            self._give_up(f"it did not finish within {SECONDS_TO_FINISH} s.")

    def _work(self, start: Callable[[], Tracker]) -> None:
        try:
            tracker = start()
            while call := self._calls.get():
                call(tracker)
        except Exception as error:  # noqa: BLE001 (whatever a tracker does, training goes on)
            self._console.log(traceback.format_exc())
            self._give_up(describe(error))

    def _give_up(self, reason: str) -> None:
        if not self._given_up:
            self._given_up = True
            self._console.warn(f"the run goes on without {self._name}: {reason}")


class Trackers:
    """Those that the config asks for."""

    def __init__(self, config: Config, resumed_step: int, console: Console) -> None:
        wanted = {
            "wandb": config.trackers.wandb and _Wandb,
            "tensorboard": config.trackers.tensorboard and _TensorBoard,
        }
        self._workers = [
            _Worker(name, partial(kind, config, resumed_step), console) for name, kind in wanted.items() if kind
        ]
        self._folder = config.run_dir / FOLDER
        self._unsent = [RECORDINGS, BASE]

    def scalars(self, line: Mapping[str, Any]) -> None:
        for worker in self._workers:
            worker.send(methodcaller("scalars", line))

    def samples(self, step: int) -> None:
        """Those of this step's evaluation. The first time, also the recordings and the base's."""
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
