"""Test delimited dataset lists, as programs write them and as people save them."""

import csv
import io
import unicodedata

import pytest

from dstts.data.readers.rows import LONGEST_LINE
from dstts.errors import UserError
from tests.data.folders import TEXTS, Sound, read, rows, sounds, write

NAMED = ["ann", "bo", "ann"]
NAMELESS = ["default"] * 3


def listed(folder, content, **keys):
    return read(write(folder, {"metadata.csv": content} | sounds()), **keys)


@pytest.mark.parametrize(
    ("content", "kind", "speakers"),
    [
        (rows("{id}|Raw, and not to be read.|{text}"), "ljspeech", NAMELESS),
        (rows("{id}|{text}|"), "ljspeech", NAMELESS),
        (rows("{id}.wav {text}"), "ljspeech", NAMELESS),
        (rows("{id},{text}"), "ljspeech", NAMELESS),
        (rows("{id}|{text}|ðə kˈɛɾəl ɪz ˈɑːn {id} ."), "ljspeech", NAMELESS),
        (rows("{id}|{who}|{text}"), "piper", NAMED),
        (rows("{id}|{who}|{text}", ("1", "2", "3")), "piper", ["1", "2", "3"]),
        (rows("{id}|{who}|{text}", ("Dr. Ann Lee",) * 3), "piper", ["Dr. Ann Lee"] * 3),
        (rows("{id}.wav|{who}|{text}|1 0 41 0 59 0 2"), "piper", NAMED),
        (rows("{id}.wav|{text}|{who}", ("001", "002", "0.0")), "styletts2", ["001", "002", "0"]),
        (rows("{id}|{text}|{text}|{who}"), "table", NAMED),
        (rows("{id}|{who}|EN|{text}"), "table", NAMED),
        (rows("{id}|{text}|{who}", ("2.01", "1.98", "2.0")), "ljspeech", NAMELESS),
        (rows("{id}|{text}|{who}", ("500", "501", "499")), "styletts2", NAMELESS),  # their milliseconds
        (rows("{id}|{text}|{who}", ("2.0", "3.0", "2.0")), "styletts2", ["2", "3", "2"]),
        (rows("{id}|{who}|EN|{text}", ("EN-US", "EN-BR", "EN-US")), "table", ["EN-US", "EN-BR", "EN-US"]),
        (rows("wavs/{id}.wav|{who}|EN|{text}|_ t iy _|0 0 2 0|1 2 1"), "melotts", NAMED),
        ("file,text,source\n" + rows("{id},{quoted},{who}"), "table", NAMED),
        ("file,text,source\n" + rows("{id},{quoted},{who}", ("youtube", "podcast", "youtube")), "table", NAMELESS),
        ("file,text,source\n" + rows("{id},{quoted},talk.mp3"), "table", NAMELESS),
        ("file,text,source,speaker\n" + rows("{id},{quoted},cy,{who}"), "table", NAMED),
        ("source,text\n" + rows("{id},{quoted}"), "table", NAMELESS),
        (rows("{id}|{who}: {text}", ("ann",) * 3), "ljspeech", ["ann"] * 3),
        (rows("{id}|<b>{who}:</b> {text}", ("ann", "bo", "cy")), "ljspeech", ["ann", "bo", "cy"]),
        (rows("{id}|{text}|{who}", ("NaN", "1.98E+00", "2,0")), "ljspeech", NAMELESS),
        (rows("{id}|{who}: {text}"), "ljspeech", NAMED),
        ("file|text|source\n" + rows("{id}|{who}: {text}|{who}"), "table", NAMED),
        (rows("{text}|wavs/{id}.wav|2.35"), "table", NAMELESS),
        ("audio_file|text|speaker_name|emotion\n" + rows("wavs/{id}.wav|{text}|{who}|calm"), "coqui", NAMED),
        ("id|text|normalized_text\n" + rows("{id}|raw|{text}"), "table", NAMELESS),
        (",file_name,transcription\n" + rows("7,wavs/{id}.wav,{quoted}"), "audiofolder", NAMELESS),
        ("file_name,text,speaker\n" + rows("wavs/{id}.wav,{text},{who}"), "audiofolder", NAMED),
        ("file_name,words\n" + rows("wavs/{id}.wav,{quoted}"), "audiofolder", NAMELESS),
        (
            "sep=;\nTake 2;;\n;;\nSpeaker; TEXT ;File Name\n" + rows("{who};{quoted};{id}") + ";;\n",
            "audiofolder",
            NAMED,
        ),
        ("My recordings\n\n" + rows("{id}|{text}"), "ljspeech", NAMELESS),
        ("sentence_id\tclient_id\tpath\tsentence\n" + rows("9f\t{who}\t{id}.mp3\t{text}"), "commonvoice", NAMED),
        (rows("C:\\Users\\Ann\\voice\\WAVS\\{id}.WAV|{text}"), "ljspeech", NAMELESS),
    ],
)
def test_each_layout_gives_the_same_clips(tmp_path, content, kind, speakers):
    listing = listed(tmp_path, content)
    assert [(clip.name, clip.text) for clip in listing.clips] == [
        (f"wavs/{name}.wav", text) for name, text in zip("abc", TEXTS, strict=True)
    ]
    assert (listing.format, [clip.speaker for clip in listing.clips], listing.rejected) == (kind, speakers, [])


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ('a|"One two.\nb|Three.\nc|Four five."\n', ['"One two.', "Three.", 'Four five."']),
        ('file,text\na,"One two.\nb,Three.\nc,Four five."\n', ['"One two.', "Three.", 'Four five."']),
        ('a|"One."|"One."\nb|Two.|Two.\n', ['"One."', "Two."]),
        ('a|"One | ""two""."\nb|Three.\n', ['One | "two".', "Three."]),
        ('a\t"One, two."\nb\tThree.\n', ["One, two.", "Three."]),
        ('file,text,speaker\na,"One,\n\ntwo, three.",ann\nb,Four.,bo\n', ["One, two, three.", "Four."]),
        (
            "a|In all.\nb|of about 1455,|of about fourteen fifty-five,\nc|No.\n",
            ["In all.", "of about fourteen fifty-five,", "No."],
        ),
        ("a|Note: it is hot.\nb|Note: it is full.\n", ["Note: it is hot.", "Note: it is full."]),
        ("a|She said: go.\nb|She said: stay.\n", ["She said: go.", "She said: stay."]),
        ("a|Tea: hot.\nb|Milk: cold.\nc|One.\n", ["Tea: hot.", "Milk: cold.", "One."]),
        ("a|ann: One.\nb|ann: Two.\nc|Note: hot.\n", ["One.", "Two.", "Note: hot."]),
        ("file|text|speaker\na|Bo: One.|ann\nb|Bo: Two.|ann\n", ["Bo: One.", "Bo: Two."]),
        ("a|One, two\nb|Three,\n", ["One, two", "Three,"]),
        ("audio_file,text\na,'=One.\nb,'Tis two.\n", ["=One.", "'Tis two."]),
        ('audio_file\ttext\tlanguage\na\tOne, two.\ten\nb\t"Three, four."\ten\n', ["One, two.", "Three, four."]),
        ("a|田中|今日は晴れです。\nb|佐藤|お茶をどうぞ。\n", ["今日は晴れです。", "お茶をどうぞ。"]),
    ],
)
def test_texts_are_as_the_user_wrote_them(tmp_path, content, texts):
    listing = listed(tmp_path, content)
    assert ([clip.text for clip in listing.clips], listing.rejected) == (texts, [])


@pytest.mark.parametrize("header", ["", "audio_file|text|speaker_name\n"])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize(("split_at", "saved_with"), [("\t", "\t"), ("\t", ","), (",", ","), (";", ";")])
def test_a_list_reads_the_same_after_a_spreadsheet_has_saved_it(tmp_path, header, quoting, split_at, saved_with):
    table = [line.split(split_at) for line in (header + rows("wavs/{id}.wav|{text}|{who}")).splitlines()]
    width = max(map(len, table))
    saved = io.StringIO()
    csv.writer(saved, delimiter=saved_with, quoting=quoting).writerows(row + [""] * (width - len(row)) for row in table)
    listing = listed(tmp_path, saved.getvalue())
    assert [(clip.text, clip.speaker) for clip in listing.clips] == list(zip(TEXTS, NAMED, strict=True))


def test_whole_seconds_are_durations_if_the_clips_are_that_long(tmp_path):
    files = {"metadata.csv": "a|One.|1.0\nb|Two.|2.0\n", "a.wav": Sound(1), "b.wav": Sound(2)}
    assert [clip.speaker for clip in read(write(tmp_path, files)).clips] == ["default"] * 2


def test_a_text_with_two_speakers_is_rejected_and_labels_can_be_kept_as_words(tmp_path):
    content = "a|Speaker 0: One.\nb|Speaker 0: Two.\nc|Speaker 1: Three. Speaker 0: Four.\n"
    (rejected,) = listed(tmp_path, content).rejected
    assert (rejected.line, rejected.reason[:14]) == (3, "several people")
    assert listed(tmp_path, content, columns="speaker=").clips[0].text == "Speaker 0: One."


def test_every_bad_row_has_its_line_and_reason_and_the_time_lost_is_known(tmp_path):
    bad = {
        "gone|No file.": "is not under",
        "broken|Not audio.": "cannot read",
        "pointer|Not fetched.": "git lfs pull",
        "blip|Too short.": "lasts 0.05 s",
        "long|Too long.": "dstts segment",
        "b|": "no text",
        "b|...": "nothing to pronounce",
        "b|Caf\ufffd.": "U+FFFD",
        "b|A stray|bar.": "3 columns",
        "|No name.": "names no audio",
        "b|" + "long " * LONGEST_LINE: "more than 100,000 characters",
    }
    audio = {"broken": b"RIFF", "pointer": b"version https://git-lfs", "blip": Sound(0.05), "long": Sound(301, 1000)}
    write(tmp_path, {f"wavs/{name}.wav": content for name, content in audio.items()})
    listing = listed(tmp_path, "\n".join(["a|Good.", *bad, "c|Good too."]))
    assert [clip.line for clip in listing.clips] == [1, len(bad) + 2]
    assert [row.line for row in listing.rejected] == list(range(2, len(bad) + 2))
    assert [cause for row, cause in zip(listing.rejected, bad.values(), strict=True) if cause not in row.reason] == []
    assert sum(row.seconds for row in listing.rejected) == pytest.approx(0.05 + 301 + 4 * 0.5)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a|ann|one\nb|bo|two\n", "unclear which column has the text .*--columns"),
        ("a|It is hot.|Es ist heiß.\nb|It is cold.|Es ist kalt.\n", "unclear which column has the text"),
        ("a||0\nb||1\n", "unclear which column has the text"),
        (rows("{id}|{who}|calm|{text}"), "unclear which column has the text"),
        ("file,size,words\na,1,One.\n", "among: file, size, words"),
        ("file|text|Text\na|One.|Two.\n", "several columns named"),
        ("a\nb\n", "no `|`, tab"),
        ("audio_file|text\n", "metadata.csv lists no clips"),
        ("", "metadata.csv lists no clips"),
        ("a|Café.\n".encode() + "b|Thé.\n".encode("cp1252"), "line 1 is UTF-8 text, and line 2 is not"),
        ("a|Thé.\n".encode("cp1252") + "b|One.\nc|Café.\n".encode(), "line 3 is UTF-8 text, and line 1 is not"),
        (b"PK\x03\x04", "Save it as CSV"),
        (bytes(5000), "is not UTF-.* text"),
        pytest.param("a|" + "x" * LONGEST_LINE, "line 1: .* more than 100,000 characters", id="endless"),
    ],
)
def test_a_list_that_cannot_be_trusted_is_refused(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        listed(tmp_path, content)


@pytest.mark.parametrize(
    ("content", "keys", "expected"),
    [
        ("a|ann|one\nb|bo|two\n", {"format": "piper"}, ("one", "ann")),
        ("a|ann|one\nb|bo|two\n", {"format": "StyleTTS2"}, ("ann", "one")),
        ("a|ann|one\nb|bo|two\n", {"format": "ljspeech"}, ("one", "default")),
        ("a|ann|one\nb|bo|two\n", {"columns": "speaker=2"}, ("one", "ann")),
        ("one|ann|a\ntwo|bo|b\n", {"columns": "audio=3,text=1,speaker=2"}, ("one", "ann")),
        ("Datei;Wer;Satz\na;ann;one\n", {"columns": "audio=datei,text=Satz,speaker=2"}, ("one", "ann")),
        ("file|text|said|speaker\na|raw|one|ann\n", {"columns": "text=said,speaker="}, ("one", "default")),
        ("a~one, two\n", {"separator": "~", "speaker": "cy"}, ("one, two", "cy")),
        ("a|Привет.\n".encode("koi8-r"), {"encoding": "koi8-r"}, ("Привет.", "default")),
    ],
)
def test_the_user_can_say_how_to_read_it(tmp_path, content, keys, expected):
    listing = listed(tmp_path, content, **keys)
    assert (listing.clips[0].text, listing.clips[0].speaker, listing.rejected) == (*expected, [])


@pytest.mark.parametrize(("columns", "message"), [("text=words", "no column 'words'"), ("text=5", "no column '?5")])
@pytest.mark.parametrize("header", ["", "file|text\n"])
def test_a_column_that_is_not_there_is_named(tmp_path, header, columns, message):
    with pytest.raises(UserError, match=f"{message}|no header with the column 'words'"):
        listed(tmp_path, header + rows("{id}|{text}"), columns=columns)


@pytest.mark.parametrize(
    ("language", "encoding", "text"),
    [
        ("fr", "cp1252", "L’été déjà."),
        ("es", "cp1252", "¿Qué año es? ¡Sí, él está aquí!"),
        ("it", "cp1252", "Il tè è pronto."),
        ("pt-BR", "cp1252", "Não, é ação."),
        ("pl", "cp1250", "Zażółć gęślą jaźń."),
        ("zh-TW", "cp950", "請喝一杯茶。"),
        ("ru", "cp1251", "Привет."),
        ("ja", "cp932", "今日は。"),
        ("zh-cn", "gbk", "请喝一杯茶。"),
    ],
)
def test_a_windows_code_page_follows_from_the_language_and_is_announced(tmp_path, language, encoding, text):
    listing = listed(tmp_path, f"a|{text}\n".encode(encoding), language=language)
    assert listing.clips[0].text == text
    assert [text in note for note in listing.notes if "not UTF-8" in note] == [True]


@pytest.mark.parametrize(
    ("encoding", "text"),
    [("cp1250", "Zażółć gęślą jaźń."), ("cp1251", "Привет."), ("cp932", "今日は。"), ("mac-roman", "It’s hot.")],
)
def test_a_code_page_needs_no_language(tmp_path, encoding, text):
    assert listed(tmp_path, f"a|One.\nb|{text}\n".encode(encoding)).clips[1].text == text
    sidecars = write(tmp_path / "sidecars", {"a.txt": text.encode(encoding), "a.wav": Sound()})
    assert read(sidecars).clips[0].text == text


@pytest.mark.parametrize("encoding", ["ascii", "utf-16"])
def test_a_wrong_encoding_is_refused(tmp_path, encoding):
    with pytest.raises(UserError, match=f"line 1: this is not {encoding.upper()} text.* another encoding"):
        listed(tmp_path, "a|Café.\n", encoding=encoding)


def test_a_language_column_counts_unless_the_dataset_is_given_one(tmp_path):
    content = "file|text|locale\n" + rows("{id}|{text}|{who}", ("Elvish", "zh-CN", "French"))
    listing = listed(tmp_path, content)
    assert [clip.language for clip in listing.clips] == ["en", "zh-cn", "fr"]
    assert {clip.language for clip in listed(tmp_path, content, language="de").clips} == {"de"}


@pytest.mark.parametrize(
    ("written", "file"),
    [
        ("Take_1", "Wavs/take_1.WAV"),
        ("café", unicodedata.normalize("NFD", "wavs/café.flac")),
        ("1", "wavs/0001.wav"),
        ("a", "recordings/day 1/a.wav"),
        ("./ann//a.wav", "ann/a.wav"),
        ("/content/drive/ann/a.wav", "wavs/ann/a.wav"),
        ("v1.2", "wavs/v1.2.wav"),
    ],
)
def test_audio_is_found_however_its_name_is_spelt(tmp_path, written, file):
    (clip,) = read(write(tmp_path, {"metadata.csv": f"{written}|One two.\n", file: Sound()})).clips
    assert (clip.audio.path, clip.name) == (tmp_path / file, unicodedata.normalize("NFC", file))


@pytest.mark.parametrize(
    ("written", "files", "reason"),
    [
        ("bo/a.wav", ["ann/a.wav"], "is not under"),
        ("a", ["backup/a.wav", "wavs/b.wav"], "is not under"),
        ("a", ["ann/a.wav", "bo/a.wav"], "could be ann/a.wav or bo/a.wav"),
    ],
)
def test_another_recording_is_never_taken_instead(tmp_path, written, files, reason):
    (row,) = read(write(tmp_path, {"metadata.csv": f"{written}|One two.\n"} | dict.fromkeys(files, Sound()))).rejected
    assert reason in row.reason


def test_audio_may_lie_outside_the_lists_folder(tmp_path):
    write(tmp_path, {"set/lists/train.txt": rows("{id}|{text}")} | sounds("set/wavs/{}.wav") | sounds("far/{}.flac"))
    assert read(tmp_path / "set/lists/train.txt").clips[0].audio.path == tmp_path / "set/wavs/a.wav"
    assert read(tmp_path / "set/lists", audio_dir=tmp_path / "far").clips[0].audio.path == tmp_path / "far/a.flac"


def test_a_language_cell_that_is_no_code_never_makes_german_english(tmp_path):
    german = "Bitte bring zwei Tassen, das Wasser kocht schon."
    english = "Please bring two cups, the water is boiling."
    content = f"file|text|locale\na|{german}|1\nb|{english}|0\n"
    listing = listed(tmp_path, content)
    assert [(clip.text, clip.language) for clip in listing.clips] == [(english, "en")]
    assert [row.line for row in listing.rejected] == [2]
    assert "'1', is no code, and its text looks like de, not en" in listing.rejected[0].reason
    assert [clip.language for clip in listed(tmp_path, content, language="de").clips] == ["de", "de"]
