"""Write an XTTS folder in Coqui's format with random weights. Only its GPT can be made small."""

import json

import torch

from dstts.families.xtts.config import Settings
from dstts.families.xtts.convert import V1_MEL
from dstts.families.xtts.networks import BUILDERS, PREFIXES
from dstts.families.xtts.text import TextTokenizer, learn_tokenizer
from dstts.storage.tensors import named_tensors, submodule_tensors
from tests.support.xtts import WORDS

VOCABULARY = learn_tokenizer([(" ".join(WORDS), "en")] * 2, ["en", "cs"], size=100)
CONFIG = {"model_args": {"gpt_layers": 1, "gpt_n_heads": 2}, "temperature": 0.6, "max_audio_len": float("inf")}


def random_weights(v1=False):
    gpt = {"layers": 1, "width": 16, "heads": 2, "text_tokens": TextTokenizer(VOCABULARY).size}
    settings = Settings(gpt=gpt | ({"perceiver_layers": 0} if v1 else {}), mel=V1_MEL if v1 else {})
    torch.manual_seed(0)
    return {"mel_stats": -torch.linspace(3, 9, 80)} | {
        f"{prefix}.{inner}": tensor.detach()
        for name, prefix in PREFIXES.items()
        for inner, tensor in named_tensors(BUILDERS[name](settings)).items()
    }


def without_codec(weights):
    return {name: tensor for name, tensor in weights.items() if not name.startswith("dvae.")}


def write_folder(folder, weights):
    folder.mkdir(parents=True, exist_ok=True)
    torch.save({"model": without_codec(weights)}, folder / "model.pth")
    torch.save(submodule_tensors("dvae", weights), folder / "dvae.pth")
    (folder / "vocab.json").write_bytes(VOCABULARY)
    (folder / "config.json").write_text(json.dumps(CONFIG))
    return folder


def read_folder(folder):
    """Return the folder's tensors under an export's names. Pickled objects need dstts's own reader."""
    codec = torch.load(folder / "dvae.pth", weights_only=True)
    return torch.load(folder / "model.pth", weights_only=True)["model"] | {f"dvae.{k}": v for k, v in codec.items()}
