import shutil
import subprocess

import numpy as np
import pytest
import soundfile
import torch
from torchaudio.transforms import Resample

from dstts.audio import mp3
from dstts.audio.decoding import decode, mono
from dstts.audio.files import AudioFile, _filter, crop_and_pad, resample
from dstts.errors import UserError
from tests.data.folders import Sound, read, write

needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs FFmpeg")


def chirp(rate, seconds=1.0):
    times = np.arange(round(seconds * rate)) / rate
    return 0.4 * np.sin(2 * np.pi * (100 + 50 * times) * times)


def assert_is_the_chirp(audio):
    expected = chirp(16000, len(audio) / 16000)
    np.testing.assert_allclose(audio[1000:-1500], expected[1000:-1500], atol=0.05)


@pytest.mark.parametrize(
    ("name", "options", "rate", "channels"),
    [
        ("a.wav", {"subtype": "PCM_U8"}, 8000, 1),
        ("a.wav", {"subtype": "PCM_24"}, 96000, 6),
        ("a.wav", {"subtype": "DOUBLE"}, 22254, 1),
        ("a.flac", {}, 44100, 2),
        ("a.ogg", {}, 32000, 2),
        ("a.opus", {"format": "OGG", "subtype": "OPUS"}, 48000, 1),
        ("a.mp3", {}, 44100, 2),
    ],
)
def test_audio_is_mixed_down_and_resampled_without_ffmpeg(tmp_path, monkeypatch, name, options, rate, channels):
    monkeypatch.setenv("PATH", "")
    gains = np.linspace(0.5, 1.5, channels) if channels > 1 else np.ones(1)
    soundfile.write(tmp_path / name, chirp(rate)[:, None] * gains, rate, **options)
    file = AudioFile.open(tmp_path / name)
    audio = file.read(16000)
    assert len(audio) == file.samples(16000) == 16000
    assert_is_the_chirp(audio)


@pytest.mark.parametrize(
    ("name", "subtype", "rate", "gains"),
    [
        ("a.wav", "PCM_16", 22050, [1]),
        ("a.wav", "FLOAT", 16001, [1]),
        ("a.flac", "PCM_24", 48000, [1]),
        ("a.flac", "PCM_16", 22254, [1]),
        ("a.wav", "PCM_16", 8000, [1, -0.9]),
        ("a.mp3", None, 16000, [1]),
    ],
)
@pytest.mark.parametrize("offset", [0, 0.25])
def test_reading_a_piece_equals_slicing_the_whole_clip(tmp_path, name, subtype, rate, gains, offset):
    soundfile.write(tmp_path / name, np.random.default_rng(0).uniform(-0.5, 0.5, (rate, 1)) * gains, rate, subtype)
    file = AudioFile(tmp_path / name, rate // 2 + 1, rate, offset)
    decoded = torch.from_numpy(mono(decode(str(file.path), None, offset, file.seconds).channels))
    for target in (rate, 16000):
        samples = file.samples(target)
        whole = crop_and_pad(resample(decoded, rate, target), 0, samples)
        assert torch.equal(file.read(target), whole)
        for start, length in [(0, 1), (3, 700), (1280, 960), (2345, 1001), (samples - 9, 99), (samples, 5)]:
            torch.testing.assert_close(file.piece(target, start, length), whole[start : start + length])


def test_two_channels_are_mixed_to_the_bit_as_runs_have_stored_them():
    channels = np.vstack([np.random.default_rng(0).random((99, 2), np.float32), np.full((1, 2), -0.0, np.float32)])
    assert mono(channels).tobytes() == channels.mean(axis=1).tobytes()


@pytest.mark.parametrize("name", ["a.wav", "a.flac"])
def test_a_piece_of_a_file_that_was_cut_off_since_is_refused(tmp_path, name):
    soundfile.write(path := tmp_path / name, np.random.default_rng(0).uniform(-0.5, 0.5, 32000), 16000)
    file = AudioFile.open(path)
    path.write_bytes(path.read_bytes()[:20000])
    with pytest.raises(UserError, match="to its end"):
        file.piece(16000, 9000, 9000)


def test_an_odd_rate_needs_no_huge_filter():
    assert _filter(4_001, 3_000).matrix.numel() < 4_000_000
    assert _filter(44_100, 16_000)[:2] == (441, 160)


@pytest.mark.parametrize("rates", [(22050, 24000), (44100, 22050), (8000, 24000), (48000, 22050), (24000, 16000)])
@pytest.mark.parametrize("shape", [(1,), (2, 641), (152_641,)])
def test_resampling_matches_torchaudio(rates, shape):
    audio = torch.rand(shape) - 0.5
    torch.testing.assert_close(resample(audio, *rates), Resample(*rates)(audio), atol=1e-6, rtol=0)


def converted(folder, name, *options, seconds=2):
    soundfile.write(folder / "source.wav", np.tile(chirp(44100, seconds)[:, None], 2), 44100)
    with (folder / name).open("wb") as piped:
        target = "pipe:1" if "-f" in options else folder / name
        subprocess.run(
            ["ffmpeg", "-v", "error", "-y", "-i", folder / "source.wav", *options, target], stdout=piped, check=True
        )
    return folder / name


@needs_ffmpeg
@pytest.mark.parametrize(("name", "options"), [("a: b.m4a", ()), ("a.webm", ()), ("piped.flac", ("-f", "flac"))])
def test_ffmpeg_reads_the_other_formats_whole_and_in_part(tmp_path, name, options):
    file = AudioFile.open(converted(tmp_path, name, *options))
    assert file.seconds == pytest.approx(2, abs=0.05)
    assert_is_the_chirp(file.read(16000))
    (clip,) = read(write(tmp_path, {"metadata.csv": f"file|text|offset|duration\n{name}|Up.|0,75|0.5"})).clips
    assert clip.audio.seconds == pytest.approx(0.5, abs=0.001)
    start = np.correlate(file.read(16000).numpy(), clip.audio.read(16000).numpy()).argmax() / 16000
    assert start == pytest.approx(0.75, abs=0.01)


@needs_ffmpeg
def test_an_mp3_whose_header_gives_no_length_is_read_to_its_end(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.concatenate([Sound(0.5, 44100).samples(), chirp(44100, 3)]), 44100)
    subprocess.run(
        ["ffmpeg", "-v", "error", "-i", "a.wav", "-q:a", "2", "-write_xing", "0", "a.mp3"], cwd=tmp_path, check=True
    )
    file = AudioFile.open(tmp_path / "a.mp3")
    assert file.seconds == pytest.approx(3.5, abs=0.1)
    assert file.read(16000)[-8000:-4000].max() == pytest.approx(0.4, abs=0.02)
    # A run is recognised by its samples, so they must stay libsndfile's to the last bit.
    start, _ = soundfile.read(file.path, 10_000, dtype="float32")
    np.testing.assert_array_equal(file.read(44100)[:10_000], start)
    piece = AudioFile(file.path, 4410, 44100, offset=2).read(44100)
    np.testing.assert_allclose(piece, file.read(44100)[88200:92610], atol=1e-3)


@needs_ffmpeg
@pytest.mark.parametrize(
    ("rate", "options"), [(44100, "-b:a 64k"), (22050, "-q:a 5 -write_xing 0"), (8000, "-b:a 16k -write_id3v1 1")]
)
def test_a_stretch_of_an_mp3_is_decoded_from_its_own_frames_to_the_same_bits(tmp_path, rate, options):
    times = np.arange(40 * rate) / rate
    soundfile.write(tmp_path / "a.wav", Sound(40, rate).samples() * np.sin(times) ** 4, rate)
    command = f"ffmpeg -v error -i a.wav -compression_level 9 {options} a.mp3"
    subprocess.run(command.split(), cwd=tmp_path, check=True)
    path = tmp_path / "a.mp3"
    for offset in (0.3, 5.5, *np.arange(14.2, 41, 1.7)):
        # Given as bytes, the file is decoded from its start, as it was when stored runs hashed their clips.
        expected = decode(str(path), path.read_bytes(), offset, 2)
        stretch = decode(str(path), None, offset, 2)
        assert (stretch.frames, stretch.channels.tobytes()) == (expected.frames, expected.channels.tobytes())
    assert len(mp3.reopen(str(path), None, 30 * rate, rate).stream.read()) < 0.6 * path.stat().st_size


@needs_ffmpeg
@pytest.mark.parametrize("name", ["talk.m4v", "talk.avi"])
def test_a_video_is_a_recording(tmp_path, name):
    write(tmp_path, {"a.wav": Sound(1, 16000), "videos/talk.txt": "Good day."})
    subprocess.run(["ffmpeg", "-v", "error", "-i", "a.wav", f"videos/{name}"], cwd=tmp_path, check=True)
    (clip,) = read(tmp_path / "videos").clips
    assert (clip.name, clip.audio.seconds) == (name, pytest.approx(1, abs=0.15))


@needs_ffmpeg
def test_ffmpegs_samples_arrive_unchanged_and_its_errors_are_reported(tmp_path):
    path = converted(tmp_path, "a.m4a", "-metadata", f"title={'long ' * 20_000}", seconds=0.5)
    raw = subprocess.check_output(["ffmpeg", "-v", "error", "-i", path, "-f", "f32le", "pipe:1"])
    assert decode(str(path)).channels.tobytes() == decode("table", path.read_bytes()).channels.tobytes() == raw
    assert decode(str(path), offset=9).frames == 0
    with pytest.raises(UserError, match=r"as audio\. FFmpeg says: Invalid data"):
        decode("table", path.read_bytes()[:500])


def test_without_ffmpeg_the_message_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(UserError, match=r"a\.m4a .* need FFmpeg, which is not installed"):
        AudioFile.open(write(tmp_path, {"a.m4a": b"\0\0\0\x1cftypM4A " + bytes(99)}) / "a.m4a")


def test_damaged_audio_is_rejected_before_training(tmp_path):
    write(tmp_path, {"metadata.csv": "cut|One.\nnan|Two.\nempty|Three.\n", "empty.wav": b""})
    write(tmp_path, {"cut.flac": Sound(3).encoded("FLAC")[:20000]})
    soundfile.write(tmp_path / "nan.wav", np.full(8000, np.nan), 8000, "FLOAT")
    causes = ["to its end", "not numbers", "is empty"]
    rejected = read(tmp_path).rejected
    assert [cause for row, cause in zip(rejected, causes, strict=True) if cause not in row.reason] == []
