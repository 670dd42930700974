"""Make the demo's recordings by synthesising sentences with a published Piper voice."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import soundfile

from dstts import files
from dstts.api.bases import local
from dstts.data.readers import LIST_NAME
from dstts.errors import UserError
from dstts.families.styletts2.text import phonemize

REPOSITORY = "rhasspy/piper-voices"
VOICE = "en_US-john-medium"
SPEAKER = "john"

_GRAPH = f"en/en_US/john/medium/{VOICE}.onnx"
_DIALECT = "en-gb"  # The voice is American, but it was trained on these phonemes.
_PEAK = 0.95


def write_recordings(folder: Path, texts: Sequence[str], seed: int) -> None:
    """Synthesise the texts with Piper, and write them to `folder` as a dataset in the LJSpeech layout."""
    try:
        import onnxruntime
    except ImportError as error:
        raise UserError(
            "the demo makes its recordings with onnxruntime. Install dstts with its `demo` extra, or give --data."
        ) from error
    downloaded = local(REPOSITORY, [_GRAPH, f"{_GRAPH}.json"])
    config = files.read_json(downloaded / f"{_GRAPH}.json")
    ids = {symbol: token_ids[0] for symbol, token_ids in config["phoneme_id_map"].items()}
    scales = np.array([config["inference"][key] for key in ("noise_scale", "length_scale", "noise_w")], np.float32)
    onnxruntime.set_seed(seed)
    session = onnxruntime.InferenceSession(downloaded / _GRAPH, providers=["CPUExecutionProvider"])
    lines = ["audio_file|text|speaker_name"]
    with files.drafting(folder) as draft:
        (draft / "wavs").mkdir(parents=True)
        for number, text in enumerate(texts, start=1):
            phonemes = phonemize(text, _DIALECT).replace(" ,", ",").replace(" .", ".").replace(" ?", "?")
            symbols = [*"_".join(["^", *filter(ids.__contains__, phonemes), "$"])]  # Piper wants "_" between symbols.
            tokens = np.array([[ids[symbol] for symbol in symbols]])
            inputs = {"input": tokens, "input_lengths": np.array([len(symbols)]), "scales": scales}
            audio = session.run(None, inputs)[0].ravel()
            soundfile.write(
                draft / f"wavs/{number:02}.wav", audio * _PEAK / abs(audio).max(), config["audio"]["sample_rate"]
            )
            lines.append(f"wavs/{number:02}.wav|{text}|{SPEAKER}")
        (draft / LIST_NAME).write_text("\n".join(lines) + "\n")
