"""Save what Coqui's XTTS computes for two clips, each of which serves as the other's reference.

Usage: measure.py FOLDER OUT TEXT AUDIO TEXT AUDIO
"""

import sys
from pathlib import Path

import soundfile
import torch
import torch.nn.functional as F
from common import build_codec, load
from safetensors.torch import save_file
from torch.nn.utils.rnn import pad_sequence
from TTS.tts.layers.tortoise.arch_utils import TorchMelSpectrogram

folder = Path(sys.argv[1])
out = sys.argv[2]
texts = sys.argv[3::2]
paths = sys.argv[4::2]
model = load(folder)
statistics = str(folder / "mel_stats.pth")
gpt = model.gpt
sounds = [torch.from_numpy(soundfile.read(path, dtype="float32")[0]) for path in paths]
codec = build_codec(gpt.num_audio_tokens - 2)
codec.load_state_dict(torch.load(folder / "dvae.pth"))

# The settings of Coqui's trainer.
fft, hop, window = (2048, 256, 1024) if gpt.use_perceiver_resampler else (4096, 1024, 4096)
reference_mel = TorchMelSpectrogram(fft, hop, window, mel_norm_file=statistics)
codec_mel = TorchMelSpectrogram(mel_norm_file=statistics)
references = reference_mel(torch.stack([F.pad(sound, (0, 6 * 22050 - len(sound))) for sound in reversed(sounds)]))
mels = codec_mel(F.pad(pad_sequence(sounds, batch_first=True), (0, 10240)))
codes = codec.get_codebook_indices(mels)
tokens = [torch.tensor(model.tokenizer.encode(text, "en")) for text in texts]
lengths = torch.tensor([list(map(len, tokens)), list(map(len, sounds))])

text_loss, code_loss, logits = gpt(
    pad_sequence(tokens, True), lengths[0], codes, lengths[1], cond_mels=references[:, None]
)
(0.01 * text_loss + code_loss).backward()
results = {"mels": mels, "references": references, "codes": codes, "logits": logits.mT}
results |= {"text_loss": text_loss, "code_loss": code_loss}
results |= {f"gradient/{name}": p.grad for name, p in gpt.named_parameters() if p.grad is not None}

latents, speaker = model.get_conditioning_latents(paths, max_ref_length=30, gpt_cond_len=30, gpt_cond_chunk_len=4)
gpt.max_gen_mel_tokens = 20
greedy = {"do_sample": False, "repetition_penalty": 5.0}
results |= {"voice_latents": latents[0], "speaker": speaker.flatten()}
with torch.no_grad():
    results["greedy"] = gpt.generate(latents, tokens[0][None], **greedy)[0]
results["waveform"] = torch.from_numpy(model.inference(texts[0], "en", latents, speaker, **greedy)["wav"])
save_file({name: tensor.detach().clone().contiguous() for name, tensor in results.items()}, out)
