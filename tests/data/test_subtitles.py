"""Test subtitles as YouTube, Whisper, meeting tools and people write them."""

import pytest

from tests.data.folders import Sound, read, write

LINES = ["the kettle is on", "no", "no", "it was in", "1984"]


def stamp(seconds, kind):
    return f"00:00:{seconds:06.3f}".replace(".", "," if kind == "srt" else ".")


def subtitles(cues, kind="srt"):
    """Format cues as subtitles. Each cue is a start, an end and a text, or just a text that lasts one second."""
    timed = [cue if isinstance(cue, tuple) else (n, n + 1, cue) for n, cue in enumerate(cues)]
    blocks = [f"{stamp(start, kind)} --> {stamp(end, kind)}\n{text}\n\n" for start, end, text in timed]
    if kind == "vtt":
        return "WEBVTT\nKind: captions\n\n" + "".join(blocks)
    return "".join(f"{n}\n{block}" for n, block in enumerate(blocks, start=1))


def listing_of(folder, cues, kind="srt"):
    return read(write(folder, {f"talk.{kind}": subtitles(cues, kind), "talk.wav": Sound(9)}))


@pytest.mark.parametrize("kind", ["srt", "vtt"])
def test_rolling_captions_give_each_line_once(tmp_path, kind):
    cues = []
    for n, (before, line) in enumerate(zip([" ", *LINES], LINES, strict=False)):
        first, *rest = line.split()
        timed = first + "".join(f"<00:00:0{n}.500><c> {word}</c>" for word in rest) if kind == "vtt" else line
        cues += [(n, n + 0.99, f"{before}\n{timed}"), (n + 0.99, n + 1, f"{line}\n ")]
    cues[1] = (0.99, 1, "the cattle is on\n ")  # The user has corrected only the other copies.
    listing = listing_of(tmp_path, cues, kind)
    assert [(clip.audio.offset, clip.text) for clip in listing.clips] == list(enumerate(LINES))
    assert listing.rejected == []


def test_cues_that_stay_on_screen_end_where_the_next_begins(tmp_path):
    clips = listing_of(tmp_path, [(0, 3, "One."), (1, 4, "Two."), (3, 5, "Three.")]).clips
    assert [(clip.audio.offset, clip.audio.seconds) for clip in clips] == [(0, 1), (1, 2), (3, 2)]


def test_a_cue_with_each_word_highlighted_in_turn_is_one_clip(tmp_path):
    (clip,) = listing_of(tmp_path, ["<u>Good</u> day.", "Good <u>day.</u>"]).clips
    assert (clip.text, clip.audio.seconds) == ("Good day.", 2)


@pytest.mark.parametrize("kind", ["srt", "vtt"])
@pytest.mark.parametrize(
    ("cues", "texts"),
    [
        (
            ["No.", "No.", "It was in\n1984", "42", "Back in\n1985"],
            ["No.", "No.", "It was in 1984", "42", "Back in 1985"],
        ),
        (["[door closes] One.", "[soft piano\nmusic]", "♪♪", "{\\an8}<i>Two.</i>"], ["One.", "Two."]),
        (
            ["(applause)", "(softly) One (laughs), two.", "*sighs* Three (DOOR SLAMS) four."],
            ["One, two.", "Three four."],
        ),
        (
            ["Tea (as I said) is hot. <laugh>", "Note: it is full."],
            ["Tea (as I said) is hot. <laugh>", "Note: it is full."],
        ),
        (
            ["- One.", "&gt;&gt; Two &amp; three.", "- [gasps]\n- Four.", "-5 degrees."],
            ["One.", "Two & three.", "Four.", "-5 degrees."],
        ),
        (["One.", "Tea: hot.", "Two.", "Tea: cold."], ["One.", "Tea: hot.", "Two.", "Tea: cold."]),
    ],
)
def test_only_spoken_words_are_kept(tmp_path, kind, cues, texts):
    listing = listing_of(tmp_path, cues, kind)
    assert [(clip.text, clip.speaker) for clip in listing.clips] == [(text, "default") for text in texts]
    assert listing.rejected == []


@pytest.mark.parametrize(
    ("form", "first", "second"),
    [
        ("[{}]: {}", "SPEAKER_00", "SPEAKER_01"),
        ("({}) {}", "speaker 0", "speaker 1"),
        ("<v {}>{}</v>", "Mara Lee", "Bo"),
        ("<v.loud {}>{}", "Mara", "Bo"),
        ("{}: {}", "Mara Lee", "Bo"),
        ("- {} (softly):\n{}", "MARA", "BO"),
    ],
)
def test_labels_are_speakers(tmp_path, form, first, second):
    expected = [(first, "One."), (second, "Two."), (first, "Three.")]
    listing = listing_of(tmp_path, [form.format(*pair) for pair in expected], "vtt")
    assert [(clip.speaker, clip.text) for clip in listing.clips] == expected
    assert listing.mapping["speaker"] == "its text file"


def test_names_need_only_stand_where_the_turn_changes(tmp_path):
    clips = listing_of(tmp_path, ["[music]", "Ann: Take two\nthings: tea.", "Two.", "Bo: Three.", "Bo: Four."]).clips
    assert [(clip.speaker, clip.text) for clip in clips][:3] == [
        ("Ann", "Take two things: tea."),
        ("Ann", "Two."),
        ("Bo", "Three."),
    ]


def test_what_follows_a_blank_line_is_a_comment_in_webvtt_and_text_in_srt(tmp_path):
    clips = listing_of(tmp_path / "vtt", ["One.\n\nNOTE a comment\n\nintro-2", "<c.red>Two.</c>"], "vtt").clips
    assert [clip.text for clip in clips] == ["One.", "Two."]
    double_spaced = subtitles(["One\ntwo.", "42", "Three."]).replace("\n", "\r\r\n")
    clips = read(write(tmp_path / "srt", {"talk.srt": double_spaced, "talk.wav": Sound(3)})).clips
    assert [clip.text for clip in clips] == ["One two.", "42", "Three."]


def test_a_cues_identifier_can_name_its_speaker(tmp_path):
    content = "WEBVTT\n\nSpeaker 1\n00:00.000 --> 00:01.000\nOne.\n\nSpeaker 2\n00:01.000 --> 00:02.000\nTwo.\n"
    clips = read(write(tmp_path, {"talk.vtt": content, "talk.wav": Sound(2)})).clips
    assert [(clip.speaker, clip.text) for clip in clips] == [("Speaker 1", "One."), ("Speaker 2", "Two.")]


def test_whispers_printed_lines_may_be_wrapped_and_followed_by_its_log(tmp_path):
    content = "[00:00.000 --> 00:01.000]  One\ntwo.\n\nwhisper_print_timings: load time = 1 ms\n"
    assert [clip.text for clip in read(write(tmp_path, {"a.txt": content, "a.wav": Sound(1)})).clips] == ["One two."]


def test_a_speaker_stays_until_the_turn_changes(tmp_path):
    clips = listing_of(tmp_path, ["MARA: One.", "Two.", ">> Three.", "BO: Four."]).clips
    assert [clip.speaker for clip in clips] == ["MARA", "MARA", "default", "BO"]


def test_numbered_speakers_hold_only_within_their_recording(tmp_path):
    both = subtitles(["[SPEAKER_00]: One.", "[SPEAKER_01]: Two."])
    alone = subtitles(["[SPEAKER_00]: One."])
    files = {"ann/a.srt": both, "ann/b.srt": both, "bo/c.srt": alone}
    files |= {name.replace("srt", "wav"): Sound(2) for name in files}
    speakers = [clip.speaker for clip in read(write(tmp_path, files)).clips]
    assert speakers == ["a-SPEAKER_00", "a-SPEAKER_01", "b-SPEAKER_00", "b-SPEAKER_01", "bo"]


def test_cues_that_cannot_be_trained_on_are_rejected_with_their_reason(tmp_path):
    bad = {
        "- One.\n- Two.": "several people",
        "<v Ann>One.</v> <v Bo>Two.</v>": "several people",
        "♪ la la la ♪": "sung",
        "It was [inaudible] hot.": "lacks some words",
    }
    listing = listing_of(tmp_path, ["Good.", *bad], "vtt")
    assert [clip.text for clip in listing.clips] == ["Good."]
    assert [cause for row, cause in zip(listing.rejected, bad.values(), strict=True) if cause not in row.reason] == []


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (subtitles(["One.", "Two."]).replace("00:00:02,000", "00:02"), "times are not of the form"),
        (subtitles(["[music]"]), "no cue with spoken words"),
        ("WEBVTT\n", "no cue with spoken words"),
    ],
)
def test_subtitles_that_cannot_be_read_say_why(tmp_path, content, cause):
    listing = read(write(tmp_path, {"talk.srt": content, "talk.wav": Sound(2)}))
    assert not listing.clips
    assert cause in listing.rejected[0].reason


@pytest.mark.parametrize(
    ("names", "keys", "language"),
    [
        (["talk.de.vtt"], {}, "de"),
        (["talk.pt-BR.srt"], {}, "pt-br"),
        (["talk.wav.ger.sdh.srt"], {}, "de"),
        (["talk.de-orig.vtt", "talk.de.vtt", "talk.ar.vtt"], {}, "de"),
        (["talk.fr.vtt", "talk.de.vtt"], {"language": "fr"}, "fr"),
        (["talk.vtt", "talk.de.vtt"], {}, "en"),
    ],
)
def test_a_language_in_the_name_is_the_clips(tmp_path, names, keys, language):
    files = {name: subtitles([f"From {name}"]) for name in names} | {"talk.wav": Sound(1)}
    listing = read(write(tmp_path, files), **keys)
    assert [(clip.text, clip.language) for clip in listing.clips] == [(f"From {names[0]}", language)]
    assert listing.rejected == []


def test_a_translation_is_never_guessed_to_be_the_transcript(tmp_path):
    files = {"talk.en.vtt": subtitles(["One."]), "talk.de.vtt": subtitles(["Eins."]), "talk.wav": Sound(1)}
    listing = read(write(tmp_path, files))
    assert not listing.clips
    assert "several languages: talk.de.vtt, talk.en.vtt" in listing.rejected[0].reason


def test_of_whispers_two_files_the_subtitles_cut_a_long_recording_and_a_corrected_text_wins(tmp_path):
    def listing(name, text, last="01:01"):
        cues = f"1\n00:00:00,000 --> 00:00:02,000\nOne, [sighs]\n\n2\n00:{last},000 --> 00:01:03,000\ntwo.\n"
        return read(write(tmp_path / name, {"talk.srt": cues, "talk.txt": text, "talk.wav": Sound(63)}))

    same = listing("same", "One, [sighs]\ntwo.\n")
    assert [(clip.text, clip.audio.offset) for clip in same.clips] == [("One,", 0), ("two.", 61)]
    assert same.notes == []
    corrected = listing("corrected", "One, too.")
    assert [clip.text for clip in corrected.clips] == ["One, too."]
    assert "talk.srt has other words" in corrected.notes[0]
    assert [clip.text for clip in listing("short", "One, two.", last="00:05").clips] == ["One, two."]
