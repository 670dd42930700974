"""Run Coqui's side of test_tacotron2.py. JOBS.json lists the jobs, and each result goes into its job's folder."""

import contextlib
import json
import sys
from pathlib import Path

import numpy as np
import torch
from TTS.config import BaseAudioConfig
from TTS.tts.configs.tacotron2_config import Tacotron2Config
from TTS.tts.datasets import TTSDataset
from TTS.tts.models.tacotron2 import Tacotron2
from TTS.tts.utils.text import cleaners
from TTS.tts.utils.text.phonemizers import get_phonemizer_by_name
from TTS.utils.synthesizer import Synthesizer

torch.nn.functional.dropout = lambda x, *arguments, **options: x.clone()


def measure(folder, keys, audio_keys, reduction, clips):
    """Make a random model as Coqui's trainer would store it, and run it on the clips as one batch and alone."""
    torch.manual_seed(0)
    if audio_keys.get("stats_path"):
        bands = {"mel_mean": np.linspace(-40, -70, 80), "mel_std": np.linspace(10, 20, 80), "audio_config": {}}
        np.save(audio_keys["stats_path"], bands | {"linear_mean": np.zeros(513), "linear_std": np.ones(513)})
    model = Tacotron2(Tacotron2Config(audio=BaseAudioConfig(**audio_keys), **keys))
    for name, tensor in model.state_dict().items():
        if "batch_normalization" in name and tensor.is_floating_point():
            tensor += 0.2 * torch.rand_like(tensor)
    model.config.save_json("config.json")
    torch.save({"model": model.state_dict(), "r": reduction, "step": 1}, "checkpoint_1.pth")
    model.config.r = reduction
    model.decoder.set_r(reduction)

    def step(items):
        dataset = TTSDataset.__new__(TTSDataset)
        options = ("speaker_id_mapping", "d_vector_mapping", "language_id_mapping", "compute_linear_spec")
        vars(dataset).update(dict.fromkeys((*options, "return_wav", "compute_f0", "compute_energy")))
        vars(dataset).update(ap=model.ap, outputs_per_step=reduction)
        outputs, losses = model.train_step(model.format_batch(dataset.collate_fn(items)), model.get_criterion())
        model.zero_grad()
        losses["loss"].backward()
        return {
            "outputs": {name: each.detach() for name, each in outputs.items() if each is not None},
            "losses": {name: torch.as_tensor(loss).item() for name, loss in losses.items()},
            "gradients": {name: each.grad.norm() for name, each in model.named_parameters() if each.grad is not None},
        }

    items = []
    for text, path in clips:
        tokens = np.array(model.tokenizer.text_to_ids(text), np.int32)
        audio = model.ap.load_wav(path).astype("float32")
        unused = dict.fromkeys(
            ("pitch", "energy", "attn", "item_idx", "speaker_name", "language_name", "wav_file_name")
        )
        items.append({"raw_text": text, "token_ids": tokens, "wav": audio, "audio_unique_name": path} | unused)
    found = {"tokens": [torch.tensor(item["token_ids"]) for item in items]}
    found["mels"] = [torch.tensor(model.ap.melspectrogram(item["wav"]).T.copy()) for item in items]

    model.eval()
    found["alone"] = step(items[:1])
    model.decoder.max_decoder_steps = 8
    found["spoken"] = model.inference(found["tokens"][0][None].long())["model_outputs"][0].clone()
    # Coqui's convolutions and norms see the padding, so a batch agrees only where there is none.
    tokens = min(map(len, found["tokens"]))
    samples = (20 * reduction - 1) * model.ap.hop_length
    cut = [item | {"token_ids": item["token_ids"][:tokens], "wav": item["wav"][:samples]} for item in items]
    found["cut_mels"] = [torch.tensor(model.ap.melspectrogram(item["wav"]).T.copy()) for item in cut]
    model.train()
    return found | {"batch": step(cut)}


def speak(folder, text, speaker):
    """Load an export as Coqui's command does."""
    synthesizer = Synthesizer(tts_checkpoint="model.pth", tts_config_path="config.json")
    model = synthesizer.tts_model
    model.decoder.max_decoder_steps = 8
    tokens = torch.tensor([model.tokenizer.text_to_ids(text)])
    speakers = {"speaker_ids": torch.tensor([model.speaker_manager.name_to_id[speaker]])} if speaker else None
    mel = model.inference(tokens, speakers)["model_outputs"][0].clone()
    return {
        "mel": mel,
        "level": torch.tensor(model.ap.denormalize(mel.T.numpy()).T.copy()),
        "samples": len(synthesizer.tts(text, speaker_name=speaker)),
    }


def spell(folder, cleaned, phonemized):
    return {
        "cleaned": [getattr(cleaners, cleaner)(text) for cleaner, text in cleaned],
        "phonemized": [
            get_phonemizer_by_name(name, language=language).phonemize(text, separator="")
            for name, language, text in phonemized
        ],
    }


for job in json.loads(Path(sys.argv[1]).read_text()):
    with contextlib.chdir(job["folder"]):
        torch.save(
            {"measure": measure, "speak": speak, "spell": spell}[job.pop("do")](**job),
            "../" + Path(job["folder"]).name + ".pt",
        )
