"""What the feature cache costs for many clips, apart from computing the values. Usage: cache.py [CLIPS]"""

import random
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import numpy as np

from dstts.config.schema import Config
from dstts.data.cache import KEY, Entries, FeatureCache, Rows
from dstts.families.xtts.data import text_check
from dstts.families.xtts.text import TextTokenizer, learn_tokenizer
from dstts.trainer.features import ROUND_CLIPS

T = TypeVar("T")

CODES = 150  # 7 s of audio
SENTENCE = "The earliest book printed with movable types, number {} of the exhibition, has never been surpassed."


def timed(title: str, work: Callable[[], T]) -> T:
    started = time.process_time()
    result = work()
    print(f"{title}: {time.process_time() - started:.1f} s of CPU", flush=True)
    return result


def measure_codes(store: FeatureCache, clips: int) -> None:
    keys = np.frombuffer(np.random.default_rng(0).bytes(KEY.itemsize * clips), KEY)

    def fill() -> None:
        for part in np.split(keys, range(ROUND_CLIPS, clips, ROUND_CLIPS)):
            store.add(part, [np.arange(CODES, dtype=np.int32)] * len(part))
        store.merge()

    def look_up() -> tuple[Entries, Rows]:
        entries = store.open()
        return entries, entries.index().find(keys)

    timed("writing", fill)
    sizes = [path.stat().st_size for path in store.folder.iterdir()]
    print(f"{len(sizes)} files, {sum(sizes) / 1e6:.0f} MB")
    timed("checking the files", store.repair)
    timed("finding every clip", look_up)
    tracemalloc.start()
    entries, rows = look_up()
    print("memory: {:.0f} MB kept, {:.0f} MB at most".format(*(n / 1e6 for n in tracemalloc.get_traced_memory())))
    tracemalloc.stop()
    timed("reading 100,000 at random", lambda: sum(len(entries[row]) for row in random.choices(rows, k=100_000)))


def measure_texts(config: Config, clips: int) -> None:
    tokenizer = TextTokenizer(learn_tokenizer([(SENTENCE.format("abcdefghijklmnopqrstuvwxyz-"), "en")], ["en"], 100))
    spelling = str.maketrans("0123456789", "aeioulmnrs")

    def check_all() -> None:
        check = text_check(config, tokenizer, 402)
        for number in range(clips):
            assert not check(SENTENCE.format(str(number).translate(spelling)), "en")

    timed("checking the texts", check_all)
    timed("checking them again", check_all)


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
    with tempfile.TemporaryDirectory() as folder:
        measure_codes(FeatureCache(Path(folder, "codes")), count)
        measure_texts(Config.model_validate({"data": {"train": "unused"}, "run_dir": folder}), count)
