"""Export an `llm` checkpoint in the format of dstts or of transformers, holding one tensor in memory at a time."""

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
from dstts.families.llm.bases import DSTTS_KEY, TOKENIZER, VOICES
from dstts.families.llm.config import Settings
from dstts.families.llm.sequences import SequenceBuilder
from dstts.families.llm.vocabulary import METADATA, ModelMetadata, stored_metadata

SHARD_BYTES = 5_000_000_000


def export(checkpoint: api.Checkpoint) -> api.Model:
    settings = checkpoint.config.settings(Settings)
    assets = checkpoint.assets()
    metadata = stored_metadata(assets)
    weights = merge_lora(checkpoint.weights("lm"), settings.lora)
    config = {"model": settings.lasting(), **metadata.model_dump(mode="json", exclude={"new_rows"})}
    files = {name: content for name, content in assets.items() if name not in (METADATA, VOICES)}
    recordings = None
    if settings.layout.clones:
        recordings = api.Recordings({"voices": metadata.voices}, {VOICES: assets[VOICES]})
        # Without a reference, the model has a consistent voice only if it was trained on a single speaker.
        config["voices"] = dict.fromkeys(metadata.voices, "") if len(metadata.voices) == 1 else {}
        config["trained_speakers"] = list(metadata.voices)
    return api.Model(config, weights, files, recordings=recordings)


def to_transformers(model: api.Model) -> api.Folder:
    """Convert an export to a folder that transformers loads, with sharded safetensors and a generation config."""
    metadata = ModelMetadata.model_validate(model.config)
    settings = Settings.model_validate(model.config["model"])
    # GGUF's converter, for one, requires the tokenizer and the embedding matrix to have the same size.
    tokenizer = Tokenizer.from_buffer(model.file(TOKENIZER))
    spare = range(tokenizer.get_vocab_size(), metadata.vocab_size)
    tokenizer.add_special_tokens([AddedToken(f"<|spare_{index}|>", normalized=False) for index in spare])
    weights = _pad_embeddings(model.weights, metadata.vocab_size, tokenizer.get_vocab_size())

    layout = dict(layout_of(weights))
    split = split_state_dict_into_shards_factory(
        layout,
        get_storage_size=lambda tensor: tensor.nbytes,
        filename_pattern="model{suffix}.safetensors",
        max_shard_size=SHARD_BYTES,
    )

    def write_shard(names: list[str], path: Path) -> None:
        write_tensors(path, LazyTensors({name: layout[name] for name in names}, weights.__getitem__))

    architecture = with_vocab_size(metadata.architecture, tokenizer.get_vocab_size())
    with torch.device("meta"):
        class_name = type(causal_lm(architecture)).__name__
    stop = SequenceBuilder(settings.layout, metadata, model.file(TOKENIZER)).stop_token
    sampling = settings.decoding.model_dump() | {"do_sample": True} if settings.decoding.temperature else {}
    dstts_config = {key: value for key, value in model.config.items() if key not in ("architecture", "family")}
    config = {key: value for key, value in architecture.items() if key not in ("auto_map", "_name_or_path")}
    config |= {"architectures": [class_name], "dtype": "float32", "torch_dtype": "float32"}
    return api.Folder(
        config | {"format": "dstts-transformers", DSTTS_KEY: dstts_config},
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


def _pad_embeddings(weights: Mapping[str, Tensor], rows: int, wanted: int) -> LazyTensors:
    """Pad each embedding matrix with its mean embedding, so that an added token is never the most likely one."""
    layout = dict(layout_of(weights))
    matrices = [name for name, each in layout.items() if each.shape[:1] == (rows,) and wanted > rows]
    layout |= {name: torch.empty(wanted, *layout[name].shape[1:], device="meta") for name in matrices}

    def make(name: str) -> Tensor:
        tensor = weights[name]
        if name not in matrices:
            return tensor
        result = torch.cat([tensor, tensor.mean(0).expand(wanted - rows, *tensor.shape[1:])])
        release_pages(tensor)
        return result

    return LazyTensors(layout, make)
