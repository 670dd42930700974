"""Write an XTTS folder with random weights, built by Coqui's classes.

Usage: make_model.py FOLDER VOCABULARY LAYERS WIDTH HEADS v2|v1
"""

import json
import shutil
import sys
from pathlib import Path

import torch
from common import build_codec
from TTS.tts.configs.xtts_config import XttsArgs, XttsConfig
from TTS.tts.layers.xtts.tokenizer import VoiceBpeTokenizer
from TTS.tts.models.xtts import Xtts

folder = Path(sys.argv[1])
vocabulary = sys.argv[2]
layers, width, heads = map(int, sys.argv[3:6])
v2 = sys.argv[6] == "v2"
codes = 1024 if v2 else 8192

torch.manual_seed(0)
torch.set_grad_enabled(False)
arguments = XttsArgs(
    gpt_layers=layers,
    gpt_n_model_channels=width,
    gpt_n_heads=heads,
    decoder_input_dim=width,
    gpt_number_text_tokens=VoiceBpeTokenizer(vocabulary).get_number_tokens(),
    gpt_num_audio_tokens=codes + 2,
    gpt_start_audio_token=codes,
    gpt_stop_audio_token=codes + 1,
    gpt_use_perceiver_resampler=v2,
)
config = XttsConfig(model_args=arguments, repetition_penalty=5.0, gpt_cond_len=30, max_ref_len=30)
model = Xtts(config)
codec = build_codec(codes)

# A tensor that starts as a constant would hide a mistake in how it is used.
for name, tensor in model.state_dict().items():
    if tensor.is_floating_point() and tensor.numel() > 1 and tensor.std() == 0:
        tensor += 0.05 * torch.randn_like(tensor) / (1 if tensor.ndim == 1 else 0.1 * width**0.5)
    if name == "mel_stats":
        tensor.uniform_(-9, -3)
# Near the encoder's outputs, so that speech takes many different codes.
blotchy_mels = torch.nn.functional.interpolate(1 + 0.6 * torch.randn(1, 1, 10, codes // 2), (80, 4 * codes))[0]
codec.codebook.embed.copy_(codec.encoder(blotchy_mels + 0.1 * torch.randn_like(blotchy_mels))[0])

XttsArgs.__module__ = type(config.audio).__module__ = "TTS.tts.models.xtts"  # as the published file names them
folder.mkdir(parents=True, exist_ok=True)
torch.save({"model": model.state_dict(), "config": config}, folder / "model.pth")
torch.save(codec.state_dict(), folder / "dvae.pth")
torch.save(model.mel_stats, folder / "mel_stats.pth")
(folder / "config.json").write_text(json.dumps(config.to_dict()))
shutil.copyfile(vocabulary, folder / "vocab.json")
