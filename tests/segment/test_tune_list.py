"""Test that `dstts tune` reads and updates its list of clips after spreadsheets and editors have saved it."""

import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dstts.data.listing import read_dataset
from dstts.data.readers.spreadsheets import escape_cell, unescape_cell
from dstts.errors import UserError
from tests.support.tune_project import LEFT_OUT, LIST, texts, transcribed
from tests.support.tuning import GUESTS, Table, listed, prepare

pytestmark = pytest.mark.usefixtures("tune_project")
AWKWARD = ['=HYPERLINK("http://example.com","x")', "- Yes", "007", "1/2", "TRUE", "May 5", "+1", "'Tis", "'007"]
AWKWARD += ['"No," she said; "Zoë".', "a|b", "東京 1e5", "@ann"]


@pytest.mark.filterwarnings("ignore:.*is not UTF-8")
def test_a_list_in_a_code_page_is_never_written_back_garbled():
    polish = ["Zażółć gęślą jaźń, proszę państwa.", "Właśnie świeci słońce, więc pójdźmy nad Wisłę."]
    transcribed("recs", ["Raz.", "Dwa."])
    prepare("recs", language="pl")
    table = Table(LIST)
    for row, text in zip(table.rows, polish, strict=True):
        row[1] = text
    table.save("cp1250")
    saved = LIST.read_bytes()
    transcribed("recs", ["Trzy, Zoë, 東京."], first=2)
    prepare("recs")
    assert [row[1] for row in Table(LIST).rows] == [*polish, "Trzy, Zoë, 東京."]
    assert Path("voice/dataset/metadata.before-1").read_bytes() == saved


def test_text_that_a_spreadsheet_would_convert_is_escaped_and_reads_back():
    transcribed("recs", AWKWARD)
    prepare("recs", language="en", speaker="007")
    assert listed() == [(number, text, "007") for number, text in enumerate(AWKWARD)]
    assert LIST.read_bytes().startswith(b"\xef\xbb\xbfaudio_file,text,speaker_name,language\n")
    assert [row[1] for row in Table(LIST).rows[:7]] == [f"'{text}" for text in AWKWARD[:7]]


@settings(derandomize=True, database=None, deadline=None)
@given(st.text("'=-1/ a", max_size=5))
def test_an_escape_is_undone_exactly(text):
    assert unescape_cell(escape_cell(text)) == text


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("soffice"), reason="needs LibreOffice")
def test_libreoffice_saves_the_list_back_with_the_same_meaning(tmp_path):
    transcribed("recs", AWKWARD)
    prepare("recs", language="en", speaker="007")
    before = listed()
    office = ["soffice", "--headless", f"-env:UserInstallation=file://{tmp_path}/office", "--convert-to"]
    # It splits at commas, semicolons and tabs, detects dates and evaluates formulas.
    as_excel = "--infilter=CSV:44/59/9,34,76,1,,1033,false,true,false,false,false,0,true"
    subprocess.run([*office, "xlsx", as_excel, LIST], check=True, capture_output=True)
    LIST.unlink()
    saving = "csv:Text - txt - csv (StarCalc):44,34,76"
    subprocess.run([*office, saving, "--outdir", LIST.parent, "metadata.xlsx"], check=True, capture_output=True)
    assert listed() == before


@pytest.mark.parametrize(("encoding", "word"), [("cp1252", "“this”"), ("mac-roman", "Ñuble"), ("cp1250", "Łeba")])
def test_the_earlier_words_tell_the_code_page_of_a_saved_list(encoding, word):
    written = [f"He once said that {word} is far from here.", "The public and private buildings are open."]
    transcribed("recs", written)
    prepare("recs", language="en")
    Table(LIST).save(encoding)
    prepare("recs")
    assert list(texts().values()) == written


@pytest.mark.parametrize("in_one_cell", [False, True])
def test_a_left_out_row_can_be_pasted_into_a_list_that_now_has_semicolons(in_one_cell):
    transcribed("recs", ["One two three."] * 4)
    transcribed("recs", ['Well; "no", she said.'], first=GUESTS[0])
    prepare("recs", language="en")
    table = Table(LIST)
    table.separator = ";"
    row = LEFT_OUT.read_text().splitlines()[1]
    table.rows += [[row, "", "", ""]] * in_one_cell
    table.save()
    LIST.write_text(LIST.read_text() + f"{row}\n" * (not in_one_cell))
    assert texts()[GUESTS[0]] == 'Well; "no", she said.'
    prepare("recs")
    assert texts()[GUESTS[0]] == 'Well; "no", she said.'


@pytest.mark.parametrize("folder", ["voice", "voice/dataset"])
def test_a_voices_folder_is_read_as_its_list_alone(edited, folder):
    shutil.copy(LIST, LEFT_OUT)
    listing = read_dataset(Path(folder), "en")
    assert ([clip.text for clip in listing.clips], listing.notes) == (list(edited.values()), [])
    LIST.rename(LIST.with_suffix(".before-1"))
    with pytest.raises(UserError, match=r"has no metadata\.csv"):
        read_dataset(Path(folder), "en")
    with pytest.raises(UserError, match="neither a list"):
        read_dataset(shutil.copytree(LIST.parent, Path("copy")), "en")
