"""Write Coqui's normalised string and token ids, or its error, for each pair of a text and a language.

Usage: tokenize_text.py VOCAB CASES ANSWERS
"""

import json
import sys
from pathlib import Path

from TTS.tts.layers.xtts.tokenizer import VoiceBpeTokenizer

vocab, cases, answers = map(Path, sys.argv[1:])
tokenizer = VoiceBpeTokenizer(vocab)


def answer(text, language):
    try:
        string = tokenizer.preprocess_text(text, language.split("-")[0])
        return {"string": string, "ids": tokenizer.encode(text, language)}
    except Exception as error:  # noqa: BLE001 - The test decides which failures are expected.
        return {"error": type(error).__name__}


answers.write_text(json.dumps([answer(*case) for case in json.loads(cases.read_text())]))
