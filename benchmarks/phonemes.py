"""Compare dstts's English phonemes for Kokoro with misaki's: python -m benchmarks.phonemes SENTENCES PYTHON

SENTENCES is a file with one sentence on each line. PYTHON is an interpreter that has misaki[en] and spaCy's
en_core_web_sm. A word counts as equal if all its phonemes and stress marks are equal. The documented figure used 300
sentences of 5 to 20 words from "The Great Gatsby", "The Time Machine" and "The Call of the Wild", none of which was
used in development.
"""

import argparse
import json
import re
import subprocess
import time
from collections import Counter
from pathlib import Path

import jiwer

from dstts.families.kokoro.spelling import is_british
from dstts.families.kokoro.text import phonemize

_REFERENCE = """
import json, sys, time
sentences, british = json.load(sys.stdin)
start = time.process_time()
from misaki import en, espeak
g2p = en.G2P(british=british, fallback=espeak.EspeakFallback(british))
g2p("Hello, Zorblat.")
loaded = time.process_time()
phonemes = [g2p(sentence)[0] for sentence in sentences]
print(json.dumps([phonemes, loaded - start, time.process_time() - loaded]))
"""


def words_of(phonemes: str) -> str:
    return " ".join(re.findall(r"\w+", phonemes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", type=Path)
    parser.add_argument("python")
    parser.add_argument("--language", default="en")
    parser.add_argument("--differences", type=int, default=20, help="How many of the commonest differences to print.")
    options = parser.parse_args()
    sentences = options.sentences.read_text(encoding="utf-8").splitlines()

    request = json.dumps([sentences, is_british(options.language)])
    reply = subprocess.check_output([options.python, "-c", _REFERENCE], input=request, text=True)
    misaki_phonemes, misaki_loading, misaki_reading = json.loads(reply)
    start = time.process_time()
    phonemize("Hello, Zorblat.", options.language)
    loaded = time.process_time()
    dstts_phonemes = [phonemize(sentence, options.language) for sentence in sentences]
    reading = time.process_time() - loaded

    result = jiwer.process_words(
        [words_of(each) for each in misaki_phonemes], [words_of(each) for each in dstts_phonemes]
    )
    differences: Counter[str] = Counter()
    for expected, found, chunks in zip(result.references, result.hypotheses, result.alignments, strict=True):
        for chunk in chunks:
            if chunk.type != "equal":
                misaki_words = " ".join(expected[chunk.ref_start_idx : chunk.ref_end_idx])
                dstts_words = " ".join(found[chunk.hyp_start_idx : chunk.hyp_end_idx])
                differences[f"misaki {misaki_words}, dstts {dstts_words}"] += 1
    for difference, count in differences.most_common(options.differences):
        print(count, difference)
    total = sum(map(len, result.references))
    print(f"{result.hits} of {total} words are equal: {result.hits / total:.2%}")
    print(f"dstts loads in {loaded - start:.2f} s, and takes {1000 * reading / len(sentences):.2f} ms a sentence")
    misaki_milliseconds = 1000 * misaki_reading / len(sentences)
    print(f"misaki loads in {misaki_loading:.2f} s, and takes {misaki_milliseconds:.2f} ms a sentence")


if __name__ == "__main__":
    main()
