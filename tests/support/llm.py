"""Write tiny random language models and codecs. The stand-ins for published models have those models' token ids."""

import json

import torch
import transformers
import yaml
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, processors

from dstts.config.schema import merge_settings

SIZES = {"hidden_size": 16, "intermediate_size": 26, "num_hidden_layers": 2, "num_attention_heads": 4}
LLASA_MARKERS = [
    f"<|{kind}_{end}|>"
    for kind in ("TEXT_GENERATION", "TEXT_UNDERSTANDING", "SPEECH_GENERATION", "SPEECH_UNDERSTANDING")
    for end in ("START", "END")
]
NEUTTS_MARKERS = [
    *("<|TEXT_REPLACE|>", "<|TEXT_PROMPT_START|>", "<|TEXT_PROMPT_END|>", "<|SPEECH_REPLACE|>"),
    *("<|SPEECH_GENERATION_START|>", "<|SPEECH_GENERATION_END|>"),
]
# This matches Llama 3.2's chat template for a chat without tools, including its use of today's date.
CHAT = (
    "{{ bos_token }}<|start_header_id|>system<|end_header_id|>\n\n"
    "Today Date: {{ date_string or strftime_now('%d %b %Y') }}\n\n<|eot_id|>"
    "{% for turn in messages %}<|start_header_id|>{{ turn.role }}<|end_header_id|>\n\n"
    "{{ turn.content | trim }}<|eot_id|>{% endfor %}"
)
# These are the keys of the published config.json files that decide a model's size.
_LLAMA = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "max_position_embeddings": 131_072}
ORPHEUS_3B = _LLAMA | {"vocab_size": 156_940, "hidden_size": 3072, "intermediate_size": 8192, "num_hidden_layers": 28}
ORPHEUS_3B |= {"num_attention_heads": 24, "num_key_value_heads": 8, "tie_word_embeddings": True}
LLASA_8B = _LLAMA | {"vocab_size": 193_800, "hidden_size": 4096, "intermediate_size": 14_336, "num_hidden_layers": 32}
LLASA_8B |= {"num_attention_heads": 32, "num_key_value_heads": 8, "tie_word_embeddings": False}


def tokenizer_of(words=256, special=("<s>", "</s>"), added=(), bos=None, **options):
    """Build a byte-level tokenizer with the merges "on" and "one", and pad its vocabulary to `words` tokens."""
    vocabulary = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "on", "one"]
    vocabulary += [f"filler{index}" for index in range(len(vocabulary), words)]
    tokenizer = Tokenizer(models.BPE({word: n for n, word in enumerate(vocabulary)}, [("o", "n"), ("on", "e")]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(list(special))
    tokenizer.add_tokens([AddedToken(token, normalized=False) for token in added])
    if bos:
        first = [(bos, tokenizer.token_to_id(bos))]
        tokenizer.post_processor = processors.TemplateProcessing(single=f"{bos} $A", special_tokens=first)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token=bos, **options)


def llama3_tokenizer(added):
    named = {0: "begin_of_text", 1: "end_of_text", 6: "start_header_id", 7: "end_header_id", 9: "eot_id"}
    special = [f"<|{named.get(index, f'reserved_special_token_{index}')}|>" for index in range(256)]
    return tokenizer_of(128_000, special, added, "<|begin_of_text|>", eos_token="<|eot_id|>", chat_template=CHAT)


def write_base(folder, tokenizer=None, dtype=torch.float32, kind="llama", **keys):
    if tokenizer is None:
        tokenizer = tokenizer_of(bos="<s>")
    keys = {"vocab_size": len(tokenizer), "num_key_value_heads": 2, "initializer_range": 0.2, **SIZES, **keys}
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(kind, **keys), dtype=dtype)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def orpheus_tokenizer():
    return llama3_tokenizer([*(f"<custom_token_{n}>" for n in range(28_683)), "<|audio|>"])


def write_orpheus(folder, **keys):
    """Write a tiny Orpheus whose tokenizer, like the published one, has one more token than there are embeddings."""
    return write_base(folder, orpheus_tokenizer(), vocab_size=156_939, tie_word_embeddings=True, **keys)


def write_llasa(folder):
    return write_base(folder, llama3_tokenizer([*LLASA_MARKERS, *(f"<|s_{n}|>" for n in range(65_536))]))


def write_neutts(folder):
    special = ["<|endoftext|>", *(f"<|other_{n}|>" for n in range(21))]
    added = [*NEUTTS_MARKERS, *(f"<|speech_{n}|>" for n in range(65_536))]
    tokenizer = tokenizer_of(151_643, special, added, pad_token="<|endoftext|>")
    return write_base(folder, tokenizer, kind="qwen2", vocab_size=217_652, tie_word_embeddings=True)


def write_mimi(folder):
    """Write a tiny Mimi codec with three codebooks of 16 codes, at the real frame rate."""
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_filters": 2, "head_dim": 8}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2, "upsample_groups": 16, "num_quantizers": 3}
    torch.manual_seed(0)
    config = transformers.MimiConfig(codebook_size=16, codebook_dim=4, vector_quantization_hidden_dimension=4, **sizes)
    mimi = transformers.MimiModel(config)
    for name, buffer in mimi.named_buffers():
        if name.endswith("embed_sum"):
            buffer.copy_(torch.nn.functional.normalize(torch.randn_like(buffer)) * 0.01)
    mimi.save_pretrained(folder)
    return folder


def write_dac(folder):
    sizes = {"encoder_hidden_size": 2, "decoder_hidden_size": 16, "n_codebooks": 3, "codebook_size": 16}
    transformers.DacModel(transformers.DacConfig(**sizes)).save_pretrained(folder)
    return folder


def write_snac(folder):
    from snac import SNAC

    config = {"sampling_rate": 24_000, "encoder_dim": 2, "encoder_rates": [2, 4, 8, 8], "decoder_dim": 16}
    config |= {"decoder_rates": [8, 8, 4, 2], "attn_window_size": None, "codebook_size": 4096, "vq_strides": [4, 2, 1]}
    torch.manual_seed(0)
    weights = SNAC(**config).state_dict()
    for name, tensor in weights.items():  # Otherwise every frame would have the same codes.
        tensor *= 0 if name.endswith("bias") else 1
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config))
    torch.save(weights, folder / "pytorch_model.bin")
    return folder


def write_xcodec2(folder, name="Xcodec2"):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    semantic = {"model_type": "wav2vec2-bert", **sizes}
    sizes |= {"num_key_value_heads": 2, "head_dim": 16, "encoder_hidden_size": 2, "quantization_dim": 64}
    torch.manual_seed(0)
    config = getattr(transformers, f"{name}Config")(semantic_model_config=semantic, initializer_range=0.2, **sizes)
    getattr(transformers, f"{name}Model")(config).save_pretrained(folder)
    getattr(transformers, f"{name}FeatureExtractor")().save_pretrained(folder)
    return folder


def write_config(folder, dataset, base, codec, **keys):
    tree = {
        "family": "llm",
        "model": {"base": str(base), "codec": str(codec)} if base else {"preset": "tiny", "codec": str(codec)},
        "data": {"train": str(dataset)},
        "run_dir": str(folder / "run"),
        "batch": {"clips": 4},
        "optimizers": {"lm": {"eps": 1e-4}},
        "trial": False,
        "evaluate": {"speak": False},
        "report": False,
        "phases": [{"name": "train", "steps": 3, "lr": 0.01, "schedule": "constant"}],
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "run.yaml").write_text(yaml.safe_dump(merge_settings(tree, keys)))
    return folder / "run.yaml"
