"""From a checkpoint to an export, and to transformers' format. One tensor at a time is in memory."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import torch
from huggingface_hub import split_state_dict_into_shards_factory
from tokenizers import AddedToken, Tokenizer
from torch import Tensor

from dstts import api
from dstts.api.files import to_json, write_tensors
from dstts.api.lm import causal_lm, merge_lora, with_vocab_size
from dstts.api.nn import LazyTensors, layout_of, release_pages
from dstts.families.llm.bases import OURS, TOKENIZER, VOICES
from dstts.families.llm.config import Settings
from dstts.families.llm.sequences import SequenceBuilder
from dstts.families.llm.vocabulary import FACTS, ModelMetadata, stored_metadata

SHARD_BYTES = 5_000_000_000


def export(checkpoint: api.Checkpoint) -> api.Model:
    settings = Settings.model_validate(checkpoint.manifest.config["model"])
    assets = checkpoint.assets()
    facts = stored_metadata(assets)
    weights = merge_lora(checkpoint.weights("lm"), settings.lora)
    config = {"model": settings.lasting(), **facts.model_dump(mode="json", exclude={"new_rows"})}
    files = {name: content for name, content in assets.items() if name not in (FACTS, VOICES)}
    recordings = None
    if settings.layout.clones:
        recordings = api.Recordings({"voices": facts.voices}, {VOICES: assets[VOICES]})
        # Without a reference the model speaks as it was trained to. That is one voice only if it had one speaker.
        config["voices"] = dict.fromkeys(facts.voices, "") if len(facts.voices) == 1 else {}
        config["trained_speakers"] = list(facts.voices)
    return api.Model(config, weights, files, recordings=recordings)


def to_transformers(model: api.Model) -> api.Folder:
    facts = ModelMetadata.model_validate(model.config)
    settings = Settings.model_validate(model.config["model"])
    # GGUF's converter, for one, insists that the tokenizer and the tables have one size.
    tokenizer = Tokenizer.from_buffer(model.file(TOKENIZER))
    rows = facts.vocab_size
    spare = range(tokenizer.get_vocab_size(), rows)
    tokenizer.add_special_tokens([AddedToken(f"<|spare_{index}|>", normalized=False) for index in spare])
    weights = _with_rows(model.weights, rows, tokenizer.get_vocab_size())

    layout = dict(layout_of(weights))
    split = split_state_dict_into_shards_factory(
        layout,
        get_storage_size=lambda tensor: tensor.nbytes,
        filename_pattern="model{suffix}.safetensors",
        max_shard_size=SHARD_BYTES,
    )

    def write_shard(names: list[str], path: Path) -> None:
        write_tensors(path, LazyTensors({name: layout[name] for name in names}, weights.__getitem__))

    architecture = with_vocab_size(facts.architecture, tokenizer.get_vocab_size())
    with torch.device("meta"):
        kind = type(causal_lm(architecture)).__name__
    stop = SequenceBuilder(settings.layout, facts, model.file(TOKENIZER)).stop_token
    sampling = settings.decoding.model_dump() | {"do_sample": True} if settings.decoding.temperature else {}
    ours = {key: value for key, value in model.config.items() if key not in ("architecture", "family")}
    config = {key: value for key, value in architecture.items() if key not in ("auto_map", "_name_or_path")}
    config |= {"architectures": [kind], "dtype": "float32", "torch_dtype": "float32"}
    return api.Folder(
        config | {"format": "dstts-transformers", OURS: ours},
        {
            **model.files,
            TOKENIZER: tokenizer.to_str().encode(),
            "generation_config.json": to_json({"eos_token_id": stop, "pad_token_id": stop} | sampling),
            "model.safetensors.index.json": to_json(
                {"metadata": split.metadata, "weight_map": split.tensor_to_filename}
            ),
            **{file: partial(write_shard, names) for file, names in split.filename_to_tensors.items()},
        },
    )


def _with_rows(weights: Mapping[str, Tensor], rows: int, wanted: int) -> LazyTensors:
    """A token that had no row gets the mean one, so it is never the likeliest."""
    layout = dict(layout_of(weights))
    tables = [name for name, each in layout.items() if each.shape[:1] == (rows,) and wanted > rows]
    layout |= {name: torch.empty(wanted, *layout[name].shape[1:], device="meta") for name in tables}

    def make(name: str) -> Tensor:
        tensor = weights[name]
        if name not in tables:
            return tensor
        result = torch.cat([tensor, tensor.mean(0).expand(wanted - rows, *tensor.shape[1:])])
        release_pages(tensor)
        return result

    return LazyTensors(layout, make)
