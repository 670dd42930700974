"""Build a tiny Whisper that needs no download, with weights that transcribe any audio as one fixed text."""

import torch
from transformers import (
    GenerationConfig,
    WhisperConfig,
    WhisperFeatureExtractor,
    WhisperForConditionalGeneration,
    WhisperProcessor,
    WhisperTokenizer,
)

LETTERS = "redR.| \n"
SPECIAL = ["<|endoftext|>", "<|startoftranscript|>", "<|en|>", "<|de|>", "<|transcribe|>", "<|notimestamps|>"]
WIDTH = 16
POSITIONS = 32


def write_whisper(folder, text, multilingual=True):
    """Write a Whisper that detects all speech as German."""
    as_bytes = LETTERS.replace(" ", "Ġ").replace("\n", "Ċ")
    ids = {token: index for index, token in enumerate([*as_bytes, *SPECIAL])}
    end, start, english, german, transcribe, plain = (ids[token] for token in SPECIAL)
    tokenizer = WhisperTokenizer(vocab=ids, merges=[], extra_special_tokens=SPECIAL[1:])
    WhisperProcessor(WhisperFeatureExtractor(), tokenizer).save_pretrained(folder)

    marks = {"bos_token_id": end, "eos_token_id": end, "pad_token_id": end, "decoder_start_token_id": start}
    sizes = {"layers": 1, "attention_heads": 1, "ffn_dim": WIDTH}
    sizes = {f"{side}_{key}": size for side in ("encoder", "decoder") for key, size in sizes.items()}
    config = WhisperConfig(vocab_size=len(ids), d_model=WIDTH, max_target_positions=POSITIONS, **sizes, **marks)
    model = WhisperForConditionalGeneration(config)
    # Each position's embedding outweighs all else, and is that of the token which is to come next.
    script = [
        *([german, transcribe, plain] if multilingual else [plain]),
        *map(LETTERS.index, text),
        *[end] * POSITIONS,
    ]
    with torch.no_grad():
        model.model.decoder.embed_tokens.weight.copy_(torch.eye(len(ids), WIDTH))
        model.model.decoder.embed_positions.weight.copy_(100 * torch.eye(WIDTH)[script[:POSITIONS]])
    tasks = {"lang_to_id": {"<|en|>": english, "<|de|>": german}, "task_to_id": {"transcribe": transcribe}}
    model.generation_config = GenerationConfig(
        is_multilingual=multilingual, no_timestamps_token_id=plain, **marks, **(tasks if multilingual else {})
    )
    model.save_pretrained(folder)
    return folder
