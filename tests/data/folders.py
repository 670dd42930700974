"""Write small test datasets from a mapping of paths to contents."""

import io
from dataclasses import dataclass

import numpy as np
import soundfile

from dstts.config.data import Source
from dstts.data.listing import read_dataset

TEXTS = ("The kettle is on.", "Café au lait, s'il vous plaît.", 'She said "no"; twice.')


@dataclass(frozen=True)
class Sound:
    seconds: float = 0.5
    rate: int = 8000
    seed: int = 0

    def samples(self):
        return np.random.default_rng(self.seed).uniform(-0.3, 0.3, round(self.seconds * self.rate))

    def encoded(self, kind="WAV"):
        content = io.BytesIO()
        soundfile.write(content, self.samples(), self.rate, format=kind)
        return content.getvalue()


def write(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Sound):
            content = content.encoded(path.suffix[1:].upper())
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def sounds(pattern="wavs/{}.wav", names="abc"):
    return {pattern.format(name): Sound(seed=seed) for seed, name in enumerate(names)}


def rows(form, speakers=("ann", "bo", "ann")):
    cells = zip("abc", TEXTS, speakers, strict=True)
    return "".join(
        form.format(id=name, text=text, who=who, quoted='"' + text.replace('"', '""') + '"') + "\n"
        for name, text, who in cells
    )


def read(path, **keys):
    return read_dataset(Source(path=path, **keys), "en")
