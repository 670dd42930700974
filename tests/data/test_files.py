"""Test reading text files in the encodings that people save them in, and test file locks."""

import errno
import fcntl
import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest

from dstts import files
from dstts.data.readers.rows import TextFile
from dstts.errors import UserError
from dstts.storage import run_lock

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
ROWS = "wavs/0001.wav|Plain words.\n" * 50_000
# 上 holds the byte of a newline in UTF-16.
TEXTS = ["Да.\n", "L’été déjà.\n", "encoding: cp1252 # née\n", "ðə kˈɛɾəl ɪz ˈɑːn", "早上好", "a😀\n😀😀\n", "Yes", ""]


@pytest.fixture
def saved(tmp_path):
    def saved(content):
        (tmp_path / "file").write_bytes(content)
        return tmp_path / "file"

    return saved


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_unicode_is_read_without_a_warning_however_short_long_or_odd(saved, encoding):
    for text in [*TEXTS, ROWS + "Café.\n", "語" * 400_000]:
        assert files.read_text(saved(text.encode(encoding))) == text


def test_utf8_wins_where_the_languages_code_page_looks_likelier(saved):
    file = TextFile(saved("wavs/0001.wav|好|ann\n".encode()), None, "zh")
    assert (list(file), file.notes) == ([(1, "wavs/0001.wav|好|ann")], [])


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("lines_before", [0, 50_000])
def test_unicode_needs_no_byte_order_mark(saved, encoding, lines_before):
    text = "Plain words.\n" * lines_before + "name: née\nseed: 1\n"
    assert files.read_text(saved(text.replace("\n", "\r\n").encode(encoding))) == text


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1250", "Woda się gotuje w czajniku.\nProszę przynieść dwie filiżanki.\n"),
        ("iso8859-2", "Woda się gotuje w czajniku.\nProszę przynieść dwie filiżanki.\n"),
        ("cp1251", "Чай скоро будет готов.\nПринеси две чашки.\n"),
        ("koi8-r", "Чай скоро будет готов.\n"),
        ("mac-roman", "Le thé sera bientôt prêt, s'il vous plaît.\n"),
        ("mac-roman", "It’s hot.\n"),
        ("cp932", "お湯が沸いた。\n"),
        ("gbk", "请拿两个杯子。\n"),
        ("cp949", "물이 끓어요.\n"),
        # chardet ranks these two alike.
        ("cp1252", "The kettle is on, and the cups are on the table.\n" * 9 + "He said “the tea is prepared.”\n"),
        ("cp1252", "The kettle is on, and that was a naïve thing to do in the morning.\n" * 3),
        ("mac-roman", "The kettle is on, and that was a naïve thing to do in the morning.\n" * 3),
        pytest.param("cp1252", ROWS + "name: née\n", id="late"),
    ],
)
def test_a_code_page_is_detected_and_named(saved, encoding, text):
    with pytest.warns(UserWarning, match="is not UTF-8, and is read as"):
        assert files.read_text(saved(text.encode(encoding))) == text


def test_bytes_that_fit_two_code_pages_are_refused_with_both_readings(saved):
    with pytest.raises(UserError, match="ambiguous") as refusal:
        files.read_text(saved("wavs/0.wav|I don’t know, señor.\n".encode("cp1252")))
    assert "señor.' in cp1252" in str(refusal.value)
    assert "seńor.' in cp1250" in str(refusal.value)


def test_an_endless_file_is_refused(tmp_path):
    with pytest.raises(UserError, match="/dev/zero has more than 100 MB"):
        files.read_lines(Path("/dev/zero"))
    with subprocess.Popen(["yes"], stdout=subprocess.PIPE) as endless, pytest.raises(UserError, match="than 100 MB"):
        files.read_lines(Path(f"/dev/fd/{endless.stdout.fileno()}"))
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(UserError, match="not a plain file"):
        TextFile(tmp_path / "pipe", None, "en")
    (tmp_path / "huge").touch()
    os.truncate(tmp_path / "huge", 17 * 10**9)
    with pytest.raises(UserError, match="more than 16,000 MB"):
        TextFile(tmp_path / "huge", None, "en")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"Café.\n{ROWS}".encode() + b"Th\xe9.\n", "line 50002: this is not UTF-8 text"),
        ("Café.\nThé".encode()[:-1], "line 2: this is not UTF-8 text"),
        (f"One.\n\0{ROWS}".encode(), "line 2: this is not UTF-8 text"),
        (b"a|The kettle is on.\nb|It has\0 boiled now\n", "line 2: this is not UTF-8 text"),
        ("One.\nTwo.\nThree.\n".encode("utf-16")[:-1], "line 3: this is not UTF-16 text"),
        (b"Th\xe9.\n" + f"{ROWS}Café.\n".encode(), "line 50002 is UTF-8 text, and line 1 is not"),
    ],
    ids=["bad-byte", "cut-off", "zero", "zero-in-a-short-file", "cut-off-utf-16", "mixed"],
)
def test_bytes_that_do_not_decode_are_refused(saved, content, message):
    with pytest.raises(UserError, match=f"{message}. Please save it as UTF-8"):
        files.read_text(saved(content))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_pipe_is_read_like_a_file(encoding):
    outlet, inlet = os.pipe()
    with os.fdopen(outlet), os.fdopen(inlet, "wb") as writer:
        writer.write("Café.\r\n".encode(encoding))
        writer.close()
        assert files.read_text(Path(f"/dev/fd/{outlet}")) == "Café.\n"


def test_a_long_list_is_never_whole_in_memory(saved):
    path = saved((15 * ROWS + "z|Café.\n").encode("cp1252"))
    tracemalloc.start()
    (note,) = TextFile(path, None, "fr").notes
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert "read as cp1252. If it does not say 'z|Café.'" in note
    assert peak < path.stat().st_size / 2


def test_the_lock_ends_with_its_process_and_its_file_stays_open_to_all(tmp_path):
    script = (
        "import sys, pathlib, dstts.storage.run_lock as lock\nwith lock.owning(pathlib.Path(sys.argv[1])): input('x')"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script, tmp_path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as run:
        run.stdout.read(1)
        assert run_lock.in_use(tmp_path)
        with pytest.raises(UserError, match="another run is using"), run_lock.owning(tmp_path):
            pass
        run.kill()
    assert not run_lock.in_use(tmp_path)
    assert [(path.name, path.stat().st_mode & 0o777) for path in tmp_path.iterdir()] == [(".lock", 0o666)]


def test_looking_at_a_folder_leaves_no_trace_of_a_run(tmp_path):
    with pytest.raises(UserError, match="is not a run's folder"):
        run_lock.in_use(tmp_path)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_a_file_system_without_locks_is_refused(tmp_path, monkeypatch, code):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", flock)
    with pytest.raises(UserError, match=r"cannot lock .* mount option `flock`"), run_lock.owning(tmp_path):
        pass


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "L'archivio è troppo piccolo"),
        ("cp1252", "A naïve idea."),
        ("mac-roman", "Wait… what?"),
        ("mac-roman", "She said “no” – twice."),
        ("cp932", "Qt Designer インターフェイスドキュメント"),
    ],
)
def test_a_line_too_short_to_tell_its_encoding_is_refused_and_not_garbled(saved, encoding, text):
    with pytest.raises(UserError, match="its encoding is ambiguous"):
        files.read_text(saved(f"wavs/0.wav|{text}\n".encode(encoding)))


def test_a_cp1252_apostrophe_in_a_tiny_file_never_becomes_a_letter(saved):
    with pytest.raises(UserError, match=r"It’s hot\.' in cp1252"):
        files.read_text(saved("It’s hot.".encode("cp1252")))
