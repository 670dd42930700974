"""The SLM's architecture, kept among the assets so that a run resumes without the Hub."""

import json
from typing import Any

from dstts.api.family import Assets
from dstts.files import to_json
from dstts.nn import slm

SLM_CONFIG = "slm.json"


def with_backbone(name: str, assets: Assets) -> dict[str, bytes]:
    return {**assets, SLM_CONFIG: to_json({"name": name, "config": backbone_of(name, assets)})}


def backbone_of(name: str, assets: Assets) -> dict[str, Any]:
    known = json.loads(assets.get(SLM_CONFIG, "{}"))
    return known["config"] if known.get("name") == name else slm.backbone_config(name)
