"""Download and check the pretrained models that a new run needs, with the largest one last."""

import torch

from dstts.api.bases import blaming
from dstts.api.registry import family_named
from dstts.config.schema import Config
from dstts.storage.checkpoint import saved_steps
from dstts.trainer.cluster.ranks import Ranks


def download_models(config: Config, ranks: Ranks) -> None:
    """Download a new run's pretrained models on one rank of each node.

    Call this before the watchdog's time limits begin, because it may take hours.
    """
    has_saved = any(ranks.gather(bool(saved_steps(config.run_dir))))
    if not has_saved:  # Otherwise the checkpoint has the base's weights, and the trainer checks the rest.
        ranks.run_once(lambda: _download(config), per=ranks.nodes[ranks.rank])


def _download(config: Config) -> None:
    family = family_named(config.family)
    family.check_requirements(config)
    if family.speaker and config.evaluate.speak and config.evaluate.recogniser:
        from dstts.nn.whisper import Whisper  # Importing transformers takes seconds.

        Whisper(config.evaluate.recogniser, "evaluate.recogniser", torch.device("cpu"))
    if config.model.get("base") and not config.start_from:
        with blaming("base"):
            family.bases.download(config.model["base"])
