"""Speak with Coqui's XTTS, in its own environment: _coqui_speech.py FOLDER REFERENCE CODES

Each line of the input is a JSON list of texts. Each line of the output is the seconds of audio generated per second.
"""

import json
import sys
import time
from pathlib import Path

from TTS.tts.configs.xtts_config import XttsConfig
from TTS.tts.models.xtts import Xtts

folder = Path(sys.argv[1])
config = XttsConfig()
config.load_json(str(folder / "config.json"))
model = Xtts(config)
model.load_checkpoint(config, folder, eval=True)
model.gpt.max_gen_mel_tokens = int(sys.argv[3])
voice = model.get_conditioning_latents([sys.argv[2]])
for line in sys.stdin:
    started = time.perf_counter()
    samples = sum(len(model.inference(text, "en", *voice)["wav"]) for text in json.loads(line))
    print(samples / config.audio.output_sample_rate / (time.perf_counter() - started), flush=True)
