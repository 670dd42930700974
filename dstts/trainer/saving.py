"""Write checkpoints atomically: gather them tensor by tensor into a temporary folder, sync it, and rename it."""

import shutil
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from dstts import files
from dstts.storage.checkpoint import (
    ASSETS,
    MANIFEST,
    MARKS,
    Best,
    Checkpoint,
    Lineage,
    Manifest,
    Position,
    StoredComponent,
    StoredFile,
    pinned_steps,
    saved_steps,
    step_folder,
)
from dstts.storage.run_folder import UNSAVED
from dstts.storage.tensor_files import stream_tensors, tensor_names
from dstts.storage.tensors import named_tensors, stored_buffers
from dstts.trainer import assembly, internals
from dstts.trainer.cluster.transfer import pool_files
from dstts.trainer.engine.part import Part
from dstts.trainer.engine.zero import Engine
from dstts.trainer.job import Job

_WEIGHTS = "weights/{}.safetensors"


@dataclass
class Saver:
    """Save the checkpoints of one phase, hard-linking the files that have not changed since the previous checkpoint."""

    _job: Job
    _parts: Mapping[str, Part]
    _previous: Checkpoint | None

    def save(self, position: Position, native: bool, prune: bool) -> Checkpoint:
        """Save a checkpoint, adding DeepSpeed's own for each engine if `native` is set. Every rank must call this."""
        job = self._job
        previous = self._previous
        target = step_folder(job.config.run_dir, position.step)
        draft = _Draft(job, target.with_name(f".{target.name}{files.PARTIAL}"))
        components = {}
        for name, component in job.recipe.components.items():
            part = self._parts.get(name)
            if part and part.trained:
                components[name] = self._save_trained(draft, name, part)
            elif previous and previous.has(name) and not (part and component.stateful):
                components[name] = stored = previous.manifest.components[name]
                for file in [*stored.weights, *stored.optimizer.values()]:
                    draft.link(file, previous)
            elif component.exported or (part and (component.optimizer or component.stateful)):
                components[name] = StoredComponent(identity=dict(component.identity), weights=[_WEIGHTS.format(name)])
                draft.write(_WEIGHTS.format(name), partial(self._write_untrained, name))
        for name, content in job.assets.items():
            draft.write(f"{ASSETS}/{name}", partial(_write_bytes, content))
        draft.write(MARKS, partial(_write_bytes, job.corpus.marks))
        for name, part in self._parts.items():
            if native and isinstance(part, Engine):
                draft.native(name, part, position.step)

        def finish() -> None:
            manifest = Manifest(
                position=position,
                config=job.config.model_dump(mode="json"),
                changes=previous.manifest.changes if previous else [],
                former_run_dirs=previous.manifest.former_run_dirs if previous else [],
                dataset=job.corpus.fingerprint,
                audio=job.corpus.audio,
                held_out=job.corpus.held_out,
                first_dataset=(previous and previous.manifest.first_dataset) or job.corpus.fingerprint,
                unnamed=list(job.corpus.unnamed),
                origin=job.origin,
                lineage=Lineage.after(previous),
                components=components,
                files=draft.files,
            )
            (draft.folder / MANIFEST).write_bytes(files.to_json(manifest.model_dump(mode="json")))
            files.publish(draft.folder, target)
            files.remove(job.config.run_dir / UNSAVED)

        draft.on_writers(finish)
        for name, part in self._parts.items():
            if not job.recipe.components[name].stateful:
                # Later checkpoints link to this one's file. The tensors would hold on to memory, or to a pruned file.
                part.originals = {}
        # Old checkpoints are removed only now that every node has the new one.
        if prune:
            _prune(job, position.best)
        self._previous = job.ranks.run_on_all_ranks(partial(Checkpoint.open, target))
        return self._previous

    def _save_trained(self, draft: "_Draft", name: str, part: Part) -> StoredComponent:
        assert part.optimizer is not None
        previous = self._previous if self._previous and self._previous.has(name) else None
        stored = StoredComponent(
            identity=dict(self._job.recipe.components[name].identity),
            weights=[_WEIGHTS.format(name)],
            optimizer={kind: f"optimizer/{name}.{kind}.safetensors" for kind in part.optimizer.kinds},
            optimizer_steps=(previous.manifest.components[name].optimizer_steps if previous else {})
            | part.optimizer.steps,
        )
        draft.gathered(stored.weights[0], part, None, partial(stored_buffers, part.module))
        if frozen := {key for key, _ in part.module.named_parameters() if key not in part.trained}:
            file = f"weights/{name}.frozen.safetensors"
            stored.weights.append(file)
            if previous and file in previous.manifest.files and tensor_names(previous.folder / file) == frozen:
                draft.link(file, previous)
            else:
                draft.write(file, partial(_write_unchanged, part, frozen))
        for kind, file in stored.optimizer.items():
            # A parameter that is frozen for this phase keeps its state for a later one.
            has_frozen_state = len(stored.optimizer_steps) > len(part.trained)
            others = partial(previous.optimizer_state, name, kind) if previous and has_frozen_state else dict
            draft.gathered(file, part, kind, others)
        return stored

    def _write_untrained(self, name: str, path: Path) -> str:
        if part := self._parts.get(name):
            return _write_unchanged(part, named_tensors(part.module), path)
        module, weights = assembly.blueprint(self._job, name, None)
        return stream_tensors(path, dict(sorted(named_tensors(module).items())), weights.__getitem__)


def _write_unchanged(part: Part, names: Collection[str], path: Path) -> str:
    """Write a network's frozen parameters or buffers to a file, and return the file's checksum.

    For a tensor that training holds rounded to 16 bits or sharded, the exact value that it was loaded from is written.
    """
    tensors = named_tensors(part.module)
    layout = {
        name: _stored_layout(tensors[name]) if name in part.originals else tensors[name] for name in sorted(names)
    }
    return stream_tensors(path, layout, lambda name: part.originals.get(name, tensors[name]))


def _write_bytes(content: bytes, path: Path) -> str:
    path.write_bytes(content)
    return files.checksum(path)


def _stored_layout(parameter: Tensor) -> Tensor:
    """Return a meta tensor with the shape and dtype that a parameter has in a checkpoint: unsharded, and in fp32."""
    dtype = torch.float32 if parameter.is_floating_point() else parameter.dtype
    return torch.empty(internals.unsharded_shape(parameter), dtype=dtype, device="meta")


def amend(job: Job, checkpoint: Checkpoint, position: Position, prune: bool) -> Checkpoint:
    """Rewrite a checkpoint's manifest with the results of its evaluation. Every rank must call this."""
    manifest = checkpoint.manifest.model_copy(update={"position": position.model_copy(deep=True)})
    content = files.to_json(manifest.model_dump(mode="json"))
    job.ranks.run_where(job.writer, partial(files.write_bytes, checkpoint.folder / MANIFEST, content))
    if prune:
        _prune(job, position.best)
    return Checkpoint(checkpoint.folder, manifest)


@dataclass
class _Draft:
    """Manage the temporary folder of a checkpoint that is being written.

    Every rank must call each method, but only the writing ranks touch the disk.
    """

    _job: Job
    folder: Path
    files: dict[str, StoredFile] = field(default_factory=dict)

    def on_writers(self, work: Callable[[], None], then: Callable[[], None] = lambda: None) -> None:
        """Run one function on the ranks that write checkpoints, and then a second function on every rank.

        The second function runs even on a rank where the first has failed.
        """

        def guarded() -> None:
            try:
                if self._job.writer:
                    with self._cleaning_up():
                        work()
            finally:
                then()

        self._job.ranks.run_on_all_ranks(guarded)

    def write(self, name: str, write: Callable[[Path], str], then: Callable[[], None] = lambda: None) -> None:
        """Create one file of the checkpoint with a function that writes it and returns its checksum."""

        def work() -> None:
            path = self.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            checksum = write(path)
            self.files[name] = StoredFile(bytes=path.stat().st_size, xxh3_128=checksum)

        self.on_writers(work, then)

    def gathered(self, name: str, part: Part, kind: str | None, others: Callable[[], Mapping[str, Tensor]]) -> None:
        """Write a network's trained weights or optimizer state to a file, gathering each tensor from the ranks in turn.

        The file also gets those tensors from the `others` callback that this phase does not train.
        """
        gathering = part.gather(kind)

        def write(path: Path) -> str:
            layout = {key: _stored_layout(parameter) for key, parameter in part.trained.items()}
            rest = {key: tensor for key, tensor in sorted(others().items()) if key not in layout}

            def fetch(key: str) -> Tensor:
                given, tensor = (key, rest[key]) if key in rest else next(gathering)
                assert given == key, "a part gathers its parameters in the order of `trained`"
                return tensor

            return stream_tensors(path, layout | rest, fetch)

        def finish_gathering() -> None:
            """Gather the remaining tensors, since each is a collective in which the other ranks wait for this one."""
            for _, tensor in gathering:
                if tensor.is_cuda:  # Otherwise this rank would run ahead of the writer and allocate them all.
                    torch.cuda.synchronize(tensor.device)
                del tensor

        self.write(name, write, then=finish_gathering)

    def native(self, name: str, engine: Engine, step: int) -> None:
        """Save an engine in DeepSpeed's own format, and copy all shards to each node, as its converter needs."""
        folder = self.folder / name
        tag = f"global_step{step}"
        self.on_writers(partial((folder / tag).mkdir, parents=True))
        with self._cleaning_up():  # An error cannot be shared here, because the other ranks wait inside DeepSpeed.
            engine.save_native(folder, tag)
        self._job.ranks.barrier()
        pool_files(self._job.ranks, folder, self._job.writer)

    @contextmanager
    def _cleaning_up(self) -> Iterator[None]:
        """Delete the unfinished checkpoint if a write fails, so that a full disk gets its space back."""
        with files.writing(self._job.config.run_dir):
            try:
                yield
            except OSError:
                shutil.rmtree(self.folder, ignore_errors=True)
                raise

    def link(self, name: str, source: Checkpoint) -> None:
        def link(path: Path) -> str:
            files.link_or_copy(source.folder / name, path)
            return source.manifest.files[name].xxh3_128

        self.write(name, link)


def _prune(job: Job, best: Best | None) -> None:
    """Delete old checkpoints, except for the newest `save.keep`, the best one and any that are pinned."""
    run_dir = job.config.run_dir

    def remove_old() -> None:
        with files.writing(run_dir):
            protected = {best and best.step, *pinned_steps(run_dir)}
            for step in set(saved_steps(run_dir)[: -job.config.save.keep]) - protected:
                # The folder is renamed first, so that a crash cannot leave half a checkpoint under a checkpoint's name.
                folder = step_folder(run_dir, step)
                files.remove(folder.rename(folder.with_name(f".{folder.name}{files.PARTIAL}")))

    job.ranks.run_where(job.writer, remove_old)
