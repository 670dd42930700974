import numpy as np
import pytest
import soundfile

from dstts.config.data import Data
from dstts.data.audio import AudioFile
from dstts.data.cache import FeatureCache
from dstts.data.dataset import make_dataset, read_listings
from dstts.data.ljspeech import read_dataset
from dstts.errors import UserError


def folder_with(folder, listing, names="ab"):
    (folder / "wavs").mkdir(parents=True, exist_ok=True)
    for name in names:
        soundfile.write(folder / "wavs" / f"{name}.wav", np.zeros(800), 8000)
    (folder / "metadata.csv").write_bytes(listing if isinstance(listing, bytes) else listing.encode())
    return folder


@pytest.mark.parametrize(
    "listing",
    [
        'a|raw 1|"Tea.\nb|raw 2|Café.\n',
        'a|"Tea.\nb|Café.|',
        '\ufeffa.wav | "Tea. \r\n\r\n||\r\nwavs\\b.wav | Cafe\u0301.\r\n',
        'a|"Tea.\nb|Café.\n'.encode("utf-16"),
        'Text|Audio_File\n"Tea.|wavs/a.wav\nCafé.|wavs/b.wav\n',
    ],
)
def test_the_forms_of_a_list_give_the_same_clips(tmp_path, listing):
    read = read_dataset(folder_with(tmp_path, listing), "en")
    assert [(clip.audio.path.name, clip.text) for clip in read.clips] == [("a.wav", '"Tea.'), ("b.wav", "Café.")]
    assert not read.rejected


def test_no_row_vanishes(tmp_path):
    folder_with(tmp_path, "a|Good.\ngone|No file.\nbroken|Not audio.\nb|\nb|one|two|three\nb\n")
    (tmp_path / "wavs/broken.wav").write_bytes(b"RIFF")
    read = read_dataset(tmp_path, "en")
    assert [clip.line for clip in read.clips] == [1]
    causes = ["neither in", "cannot read", "no text", "4 columns", "no text"]
    assert [(row.line, cause in row.reason) for row, cause in zip(read.rejected, causes, strict=True)] == [
        (line, True) for line in range(2, 7)
    ]


@pytest.mark.parametrize(
    ("listing", "message"),
    [
        ("a|one|0\nb|two|1\n", "looks like a speaker"),
        ("a|ann|one\nb|ann|two\n", "looks like a speaker"),
        ("a,one\nb,two\n", "no line with a `|`"),
        ("a|one\nb|café\n".encode("latin-1"), "line 2: this is not UTF-8"),
        ("audio_file|text\n", "lists no clips"),
        ("a|one\nc|two\n", r"1 of the 2 rows .* raise data.max_rejected"),
    ],
)
def test_a_list_that_cannot_be_trusted_is_refused(tmp_path, listing, message):
    with pytest.raises(UserError, match=message):
        read_listings(Data(train=folder_with(tmp_path, listing)))


def dataset_of(folder, count, **keys):
    names = list(map(str, range(count)))
    config = Data(train=folder_with(folder, "".join(f"{name}|text\n" for name in names), names), **keys)
    return make_dataset(read_listings(config), config, lambda clip: None)


def test_the_held_out_clips_are_never_none_and_stay_when_clips_are_added(tmp_path):
    def held_out(count):
        dataset = dataset_of(tmp_path / str(count), count, held_out=0.1)
        return {clip.name for clip in dataset.clips[dataset.training_clips :]}

    assert len(held_out(2)) == 1
    assert held_out(60) == {name for name in held_out(120) if int(name) < 60}


def test_a_moved_dataset_keeps_its_fingerprint_and_a_grown_one_does_not(tmp_path):
    here, there, grown = (dataset_of(tmp_path / str(n), count).corpus() for n, count in enumerate((5, 5, 6)))
    assert here.fingerprint == there.fingerprint != grown.fingerprint


def test_audio_is_mixed_down_and_resampled(tmp_path):
    wave = np.sin(2 * np.pi * 100 * np.arange(44101) / 44100)
    soundfile.write(tmp_path / "a.flac", np.stack([wave, 0 * wave], axis=1) * 0.8, 44100)
    audio = AudioFile.open(tmp_path / "a.flac").read(16000)
    assert len(audio) == 16001
    np.testing.assert_allclose(
        audio[99:-99], 0.4 * np.sin(2 * np.pi * 100 * np.arange(16001) / 16000)[99:-99], atol=2e-3
    )


def test_the_cache_serves_what_other_processes_added_and_ignores_unfinished_files(tmp_path):
    first, second = bytes(16), b"\1" + bytes(15)
    FeatureCache(tmp_path).add({first: np.arange(3)})
    FeatureCache(tmp_path).add({second: np.arange(5, 7)})
    (tmp_path / ".a.safetensors.1234.partial").write_bytes(b"half")
    cache = FeatureCache(tmp_path)
    cache.refresh()
    assert (cache[first].tolist(), cache[second].tolist(), b"\2" * 16 in cache) == ([0, 1, 2], [5, 6], False)
