"""Store an evaluation as a folder with `scores.json`, and with an MP3 file and a spectrogram for each sample."""

import io
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, TypeVar

import numpy as np
import soundfile
from PIL import Image
from pydantic import BaseModel, Field, ValidationError
from torch import Tensor

from dstts import files
from dstts.audio.files import resample
from dstts.audio.spectra import MelSpectrogram
from dstts.errors import UserError, dotted

FORMAT = "dstts-evaluation"
FORMAT_VERSION = 1
FOLDER = "evaluations"
INDEX = "scores.json"
INPUTS = "inputs.txt"  # This holds a digest of what an evaluation was computed from.
BASE = "base"
RECORDINGS = "recordings"
SUSPECTS = "suspects"
SOUND = ".mp3"
PICTURE = ".png"

Kind = Literal["yours", "held-out", "one-word", "repeated", "long", "unseen voice"]
Key = Annotated[str, Field(pattern=r"^[0-9a-z-]+$")]  # It is used as a file name, so it must not be a path.
Scores = dict[str, float]
_MP3_RATES = (16_000, 22_050, 24_000, 32_000, 44_100, 48_000)
_BANDS = 80
_ALIGNMENT_ROWS = 64
_MAX_COLUMNS = 640
_DYNAMIC_RANGE = 16.0  # This spans from the loudest value to black, in nats of power. It is about 70 dB.


class Media(NamedTuple):
    """Hold a sample's audio as MP3 bytes and its spectrogram as PNG bytes."""

    sound: bytes
    picture: bytes


class Prompt(BaseModel, frozen=True):
    """Describe one text of an evaluation, with the speaker and the language to generate it in."""

    key: Key  # the same in every evaluation
    kind: Kind
    text: str
    speaker: str
    language: str
    trained: bool  # whether the speaker is in the training set


class Errors(BaseModel):
    """Count the word and character errors in the recogniser's transcript of one sample."""

    words: int
    substituted: int
    skipped: int
    inserted: int
    characters: int
    wrong_characters: int


class ScoredSample(BaseModel):
    """Hold the metrics of one generated or recorded sample, and the recogniser's transcript of it."""

    prompt: Prompt
    seconds: float
    runaway: bool
    heard: str | None
    errors: Errors | None
    similarity: float | None
    naturalness: float | None = None


class _Stored(BaseModel):
    format: str = FORMAT
    format_version: int = FORMAT_VERSION


class Evaluation(_Stored):
    """Hold the overall, per-group and per-sample metrics of one model's samples, or of the real recordings."""

    recogniser: str | None
    scores: Scores
    by: dict[str, dict[str, Scores]]  # "speaker", "language" or "kind" -> its name -> scores
    takes: list[ScoredSample]

    @property
    def held_out(self) -> Scores:
        """Return the metrics of the held-out sentences, which are the ones that have a real recording."""
        return self.by["kind"].get("held-out", {})

    def flat(self) -> Scores:
        """Return all metrics in one dict, with keys such as `wer` and `speaker/ann/wer`."""
        grouped = ((f"{field}/{name}", scores) for field, groups in self.by.items() for name, scores in groups.items())
        return self.scores | {f"{group}/{key}": value for group, scores in grouped for key, value in scores.items()}


class Suspect(BaseModel):
    """Describe a training clip whose audio may not match its transcript."""

    key: Key
    audio: str
    source: str
    line: int
    text: str
    speaker: str
    mismatch: float


class Ranking(_Stored):
    """List the training clips whose audio aligns worst with their transcripts, at one training step."""

    step: int
    ranked: int  # how many of the training clips were checked
    training_clips: int
    median: float
    clips: list[Suspect]  # worst first


Record = TypeVar("Record", Evaluation, Ranking)


def write_record(folder: Path, record: Evaluation | Ranking, media: Mapping[str, Media], inputs: str = "") -> None:
    with files.drafting(folder) as draft:
        draft.mkdir()
        (draft / INDEX).write_bytes(files.to_json(record.model_dump(mode="json")))
        if inputs:
            (draft / INPUTS).write_text(inputs, encoding="utf-8")
        for key, (sound, picture) in media.items():
            (draft / f"{key}{SOUND}").write_bytes(sound)
            (draft / f"{key}{PICTURE}").write_bytes(picture)
        files.remove(folder)


def read_record(kind: type[Record], folder: Path) -> Record | None:
    """Read a stored evaluation or ranking, or return None if its folder does not exist."""
    if not folder.exists():
        return None
    try:
        return kind.model_validate(files.read_versioned(folder / INDEX, FORMAT, FORMAT_VERSION))
    except ValidationError as error:
        problem = error.errors()[0]
        raise UserError(f"{folder / INDEX} is damaged: {dotted(problem['loc'])}: {problem['msg']}.") from error


def before_and_after(folder: Path, step: int) -> dict[str, Evaluation]:
    """Read a run's evaluations of its base model, of one step and of the recordings, omitting any that it lacks."""
    names = {"before": BASE, "after": f"step-{step}", RECORDINGS: RECORDINGS}
    found = ((title, read_record(Evaluation, folder / name)) for title, name in names.items())
    return {title: evaluation for title, evaluation in found if evaluation}


def evaluated_steps(run_dir: Path) -> dict[int, Path]:
    """Map each step that a run has evaluated to the folder of that evaluation, in ascending order."""
    found = (re.fullmatch(r"step-([0-9]+)", path.name) for path in (run_dir / FOLDER).glob("step-*"))
    return dict(sorted((int(match[1]), run_dir / FOLDER / match[0]) for match in found if match))


def make_media(audio: Tensor, rate: int, attention: Tensor | None) -> Media:
    return Media(_encode_mp3(audio, rate), _draw_png(audio, rate, attention))


def _encode_mp3(audio: Tensor, rate: int) -> bytes:
    stored_rate = next((each for each in _MP3_RATES if each >= rate), _MP3_RATES[-1])
    encoded = io.BytesIO()
    samples = resample(audio, rate, stored_rate).clamp(-1, 1).numpy()
    soundfile.write(encoded, samples, stored_rate, format="MP3", compression_level=0.3)
    return encoded.getvalue()


def _draw_png(audio: Tensor, rate: int, attention: Tensor | None) -> bytes:
    """Draw a PNG of the mel spectrogram up to 8 kHz, above the aligner's attention.

    The first token of the attention is at the bottom.
    """
    from matplotlib import colormaps

    spectrogram = MelSpectrogram(16_000, 512, 160, 512, _BANDS, equal_area=True)
    mel = spectrogram(resample(audio, rate, 16_000)).clamp(min=1e-9).log()
    panels = [((mel - mel.max().clamp(min=0)) / _DYNAMIC_RANGE + 1, _BANDS)]
    if attention is not None:
        panels.append((attention.T / attention.max(), _ALIGNMENT_ROWS))
    width = min(mel.shape[1], _MAX_COLUMNS)
    shades = [
        Image.fromarray((255 * values.clamp(0, 1).flip(0)).byte().numpy()).resize((width, rows), Image.Resampling.BOX)
        for values, rows in panels
    ]
    picture = Image.fromarray(np.concatenate([np.asarray(each) for each in shades]))
    picture.putpalette(colormaps["magma"](np.arange(256), bytes=True)[:, :3].tobytes())
    encoded = io.BytesIO()
    picture.save(encoded, "PNG")
    return encoded.getvalue()
