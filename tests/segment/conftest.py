import pytest

from tests.support import tuning
from tests.support.tune_project import LIST
from tests.support.tuning import Table, heard, prepare, record


@pytest.fixture
def tune_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tuning.use_stand_ins(monkeypatch)


@pytest.fixture
def edited(tune_project):
    """Prepare a talk of four utterances, correct the first row and delete the second. Return the expected texts."""
    record("recs/talk.wav", [0, 1, 2, 3])
    prepare("recs")
    with Table(LIST) as table:
        table.row(0)[1] = "Corrected."
        table.rows.remove(table.row(1))
    return {0: "Corrected.", 2: heard(2), 3: heard(3)}
