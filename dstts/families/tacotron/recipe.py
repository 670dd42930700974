"""The recipe that the trainer gets. Gradual training is phases that differ in their reduction factor."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean

import torch
from torch import Tensor

from dstts.api.family import Assets
from dstts.api.spec import Draw, Feature, Features, Modules, Phase, Plan, Randomness, Recipe, Terms, partly_padding
from dstts.config.schema import Config
from dstts.data.clip_index import text_key
from dstts.data.dataset import Dataset
from dstts.families.seq2seq.decoder import loops_of
from dstts.families.seq2seq.design import Design
from dstts.families.seq2seq.settings import Settings
from dstts.families.tacotron.batches import Batch, Example
from dstts.families.tacotron.data import Facts, load_base, settings_of
from dstts.families.tacotron.text import Inventory
from dstts.nn.batch_norm import memberships
from dstts.nn.dropout import Dropout


class Examples:
    """A dataset's clips as a model reads them."""

    def __init__(self, settings: Settings, inventory: Inventory, dataset: Dataset) -> None:
        self._settings, self._inventory, self._clips = settings, inventory, dataset.clips
        self.of_text = f"{settings.text.version()} {inventory.symbols}"
        self.of_audio = f"{settings.mel!r} {settings.audio!r} {settings.scale!r}"

    def text_keys(self) -> list[bytes]:
        return [text_key(clip.text, clip.language) for clip in self._clips]

    def tokens(self, clip: int) -> Tensor:
        row, text = self._clips[clip], self._settings.text
        return torch.tensor(self._inventory.tokens(text.spell(row.text, row.language), text), dtype=torch.int32)

    def speaker(self, clip: int) -> int:
        return self._inventory.speaker_rows.get(self._clips[clip].speaker, 0)

    def mel(self, clip: int) -> Tensor:
        return self._settings.scale.write(self._settings.mel.levels(self._audio(clip)))

    def frames(self, clip: int) -> Tensor:
        mel, trimmed = self._settings.mel, self._settings.audio.trim_db
        samples = len(self._audio(clip)) if trimmed else self._clips[clip].audio.samples(mel.sample_rate)
        return torch.tensor([mel.frames(samples)])

    def _audio(self, clip: int) -> Tensor:
        mel = self._settings.mel
        return self._settings.audio.apply(self._clips[clip].audio.read(mel.sample_rate), mel)


def make_recipe(design: Design, config: Config, assets: Assets, dataset: Dataset) -> Recipe:
    settings, inventory = settings_of(design, config), Facts.of(assets).inventory
    examples = Examples(settings, inventory, dataset)

    def plan(reduction: int, draws: Sequence[Draw], shared: Randomness, features: Features) -> Plan:
        def load(hand: Sequence[Draw]) -> Batch:
            clips = (draw.clip for draw in hand)
            own = [Example(features["tokens"](clip), features["mel"](clip), examples.speaker(clip)) for clip in clips]
            batch = Batch.of(own, settings, reduction)
            longest = max(batch.tokens.shape[1], batch.mels.shape[1] + 1)
            dropout = Dropout.padded(hand, longest, settings.widest)
            return replace(batch, dropout=dropout, groups=memberships(hand, len(draws), settings.norm_clips))

        counts: Counter[str] = Counter()
        for draw in draws:
            tokens, frames = len(features["tokens"](draw.clip)), int(features["frames"](draw.clip))
            counts.update(design.counts(tokens, frames, settings.steps(frames, reduction), reduction))
        return Plan(counts, load)

    def losses(parts: Modules, batch: Batch) -> Terms:
        with partly_padding(fmean(batch.steps.counts) / max(batch.steps.counts)):
            return design.losses(settings, parts, batch)

    features = {
        "tokens": Feature(examples.of_text, examples.tokens, keys=examples.text_keys),
        "frames": Feature(examples.of_audio, examples.frames),  # Every rank needs those of the whole batch.
        "mel": Feature(examples.of_audio, examples.mel),
    }
    network = design.origins.component(
        config,
        design.optimizer,
        ("text", "scale" if "scale" in config.model else "depth_db"),
        partial(design.build, settings, inventory),
        load_pretrained=partial(load_base, design, settings.base) if settings.base else None,
        recomputed=loops_of,
    )
    updates = (design.origins.update(losses),)
    reductions = [dict(phase)["reduction"] or settings.usual_reduction for phase in config.phase_list]
    phases = tuple(Phase(updates, partial(plan, each), features) for each in reductions)
    return Recipe({design.name: network}, phases, norm_clips=settings.norm_clips)
