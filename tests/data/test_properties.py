"""Test the dataset readers on generated lists, with the same examples in every run."""

import csv
import io
import json
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dstts.errors import UserError
from tests.data.folders import read, sounds, write

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)
NAMES = ("a", "take 2", "Née", "0004", "x.y")
LETTERS = "abcdeéßяж語ñ"

words = st.text(LETTERS, min_size=1, max_size=6)
marks = st.sampled_from([" ", ", ", "; ", ' "', '" ', " | ", "\u2028", " 'n ", ",", " \\ "])
sentences = st.builds(
    lambda first, rest, end: first + "".join(map("".join, rest)) + end,
    words | words.map('"'.__add__),
    st.lists(st.tuples(marks, words), min_size=1, max_size=4),
    st.sampled_from([".", "?", "。", '!"']),
)
clips = st.lists(
    st.tuples(st.sampled_from(NAMES), sentences, st.sampled_from(["ann", "007", "Bo Lé"])), min_size=1, max_size=6
)
paths = st.sampled_from(["{}", "{}.wav", "wavs/{}.wav", ".\\wavs\\{}.wav", "D:\\voice\\wavs\\{}.WAV"])


@st.composite
def saving(draw):
    """Return a strategy for functions that encode a text as some editor would save it."""
    encoding = draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"]))
    end = draw(st.sampled_from(["\n", "\r\n", "\r", "\n\n"]))
    form = draw(st.sampled_from(["NFC", "NFD"]))
    return lambda text: unicodedata.normalize(form, text).replace("\n", end).encode(encoding)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write(tmp_path_factory.mktemp("properties"), sounds(names=NAMES))


def assert_read_as(folder, content, expected):
    listing = read(write(folder, {"list.txt": content}) / "list.txt")
    assert listing.rejected == []
    assert [(clip.name, clip.text, clip.speaker) for clip in listing.clips] == [
        (f"wavs/{name}.wav", text, speaker) for name, text, speaker in expected
    ]


@seeded
@given(
    clips=clips,
    path=paths,
    save=saving(),
    separator=st.sampled_from("|\t;,"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    order=st.permutations(range(4)),
    title=st.sampled_from(["", "My recordings\n", "Exported 1.2.2024;by Ann\n\n"]),
    case=st.sampled_from([str.lower, str.upper, str.title]),
)
def test_a_table_that_the_csv_module_wrote_is_read_back(
    folder, clips, path, save, separator, quoting, order, title, case
):
    table = [list(map(case, ["file_name", "text", "speaker", "votes"]))]
    table += [[path.format(name), text, speaker, "2"] for name, text, speaker in clips]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, quoting=quoting, lineterminator="\n")
    writer.writerows([row[column] for column in order] for row in table)
    assert_read_as(folder, save(title + text.getvalue()), clips)


@seeded
@given(
    clips=clips.filter(lambda clips: not any("|" in text or text[0] == text[-1] == '"' for _, text, _ in clips)),
    path=paths,
    save=saving(),
    separator=st.sampled_from(["|", " | ", "\t"]),
    layout=st.sampled_from(["at", "att", "ast", "ats", "atts"]),
)
def test_a_list_without_header_or_quoting_is_read_back(folder, clips, path, save, separator, layout):
    cells = [{"a": path.format(name), "t": text, "s": speaker} for name, text, speaker in clips]
    content = "".join(separator.join(row[role] for role in layout) + "\n" for row in cells)
    expected = [(name, text, speaker if "s" in layout else "default") for name, text, speaker in clips]
    assert_read_as(folder, save(content), expected)


@seeded
@given(clips=clips, path=paths, save=saving(), escaped=st.booleans())
def test_json_lines_are_read_back(folder, clips, path, save, escaped):
    records = [{"text": text, "audio_filepath": path.format(name), "speaker": who} for name, text, who in clips]
    assert_read_as(folder, save("\n".join(json.dumps(record, ensure_ascii=escaped) for record in records)), clips)


@seeded
@given(
    rows=st.lists(st.tuples(st.sampled_from([*NAMES, "gone"]), st.text('ab "|,;\t.\\', max_size=12)), max_size=8),
    separator=st.sampled_from("|\t;,"),
)
def test_no_row_vanishes_whatever_its_text(folder, rows, separator):
    lines = [separator.join(cells) for cells in [("file", "text"), ("a", "Good."), *rows]]
    listing = read(write(folder, {"list.txt": "\n".join(lines)}) / "list.txt")
    assert sorted(row.line for row in [*listing.clips, *listing.rejected]) == list(range(2, len(lines) + 1))


PIECES = [*NAMES, *'|\t;,"\n\n {}[]:\\/', "text", "file", "offset", "1", '"text":', '"file":"a"', "é", "\0", "\ud800"]


@settings(seeded, max_examples=150)
@given(st.binary(max_size=40) | st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_anything_is_read_or_refused_by_name(folder, content):
    path = folder / "list.txt"
    path.write_bytes(content if isinstance(content, bytes) else content.encode(errors="surrogatepass"))
    try:
        listing = read(path)
    except UserError as error:
        assert str(path) in str(error)
    else:
        assert listing.rows and all(clip.text and clip.audio.path.is_file() for clip in listing.clips)
