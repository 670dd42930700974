"""Load each XTTS folder strictly in Coqui, and synthesise speech with one of its stored speakers.

Usage: speak.py FOLDER LANGUAGE SPEAKER ...
"""

import sys
from pathlib import Path

import numpy as np
from common import load

for folder, language, speaker in zip(sys.argv[1::3], sys.argv[2::3], sys.argv[3::3], strict=True):
    model = load(Path(folder))
    model.gpt.max_gen_mel_tokens = 8
    audio = model.synthesize("A short test.", speaker=speaker, language=language)["wav"]
    assert audio.size > 0 and np.isfinite(audio).all()
    print(f"spoke from {folder}")
