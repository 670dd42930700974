"""What a run checks in its base and its clips before step 1."""

import json
from collections.abc import Sequence

import torch

from dstts import files
from dstts.api.family import Assets
from dstts.config.schema import Config
from dstts.data.clips import Clip
from dstts.families._old import Limits, Objection
from dstts.families.references import FACTS
from dstts.families.tacotron.data import unreadable
from dstts.families.wavernn.bases import open_teacher
from dstts.families.wavernn.config import Settings
from dstts.families.wavernn.networks import WaveRnn
from dstts.families.wavernn.origins import ORIGINS
from dstts.storage.tensors import check_tensors


def make_assets(config: Config, clips: Sequence[Clip], resumed: Assets) -> Assets:
    if resumed or not (location := config.model["base"]):
        return resumed
    base = ORIGINS.open(location)
    with torch.device("meta"):
        check_tensors(WaveRnn(Settings.model_validate(config.model)), base.tensors, str(base.source))
    return {FACTS: files.to_json({"notes": base.notes})}


def notes(config: Config, assets: Assets) -> list[str]:
    return list(json.loads(assets.get(FACTS, b"{}")).get("notes", ()))


def objection(config: Config, assets: Assets) -> Objection:
    if not (source := Settings.model_validate(config.model).mels_from):
        return lambda clip: None
    teacher = open_teacher(source)
    reason = unreadable(config, teacher.settings.text, teacher.facts.inventory)
    return lambda clip: (problem := reason(clip)) and f"for model.mels_from, {problem}"


def limits(config: Config, assets: Assets) -> Limits:
    rate = config.model["mel"]["sample_rate"]
    return Limits(rate, {"sample rate": f"{rate} Hz"}, lambda clip: ())
