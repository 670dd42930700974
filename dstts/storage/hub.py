"""Models from the Hugging Face Hub. It is asked once, with a time limit, and without an answer the cache serves."""

import queue
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from dstts.errors import UserError, first_line

Patterns = tuple[str, ...]


class Answer(NamedTuple):
    commit: str | None = None  # the newest
    problem: str = ""
    reached: bool = True
    card: Mapping[str, Any] = {}  # the header of its model card


# A process keeps the commit that it has begun with, even if another one downloads a newer.
_answers: dict[str, Answer] = {}
_folders: dict[tuple[str, Patterns], Path] = {}


def ask(name: str) -> Answer:
    if name not in _answers:
        _answers[name] = _request(name)
    return _answers[name]


def forget(name: str) -> None:
    """After a failure, since a notebook may try again: with a login, or a connection."""
    _answers.pop(name, None)


def _request(name: str) -> Answer:
    """In a thread, since the client's own limit holds for each of a host's addresses, and not for looking them up."""
    from huggingface_hub import HfApi, constants
    from huggingface_hub.errors import HfHubHTTPError

    answers: queue.SimpleQueue[Answer] = queue.SimpleQueue()

    def request() -> None:
        try:
            model = HfApi().model_info(name)
            answers.put(Answer(model.sha, card=model.card_data.to_dict() if model.card_data else {}))
        except HfHubHTTPError as error:
            answers.put(Answer(None, first_line(error), reached=error.response.status_code < 500))
        except Exception as error:  # noqa: BLE001 (the HTTP library, and so its errors, differ between versions)
            answers.put(Answer(None, first_line(error), reached=False))

    threading.Thread(target=request, name="hub", daemon=True).start()
    try:
        return answers.get(timeout=constants.HF_HUB_ETAG_TIMEOUT)
    except queue.Empty:
        return Answer(None, f"no answer within {constants.HF_HUB_ETAG_TIMEOUT} s", reached=False)


def newest(name: str, patterns: Patterns) -> Path:
    """A folder with the model's files that match, downloaded unless the cache is up to date."""
    from huggingface_hub import snapshot_download

    commit, problem, *_ = ask(name)
    if (known := _folders.get((name, patterns))) and commit in (None, known.name):
        return known
    folder = _in_cache(name, patterns)
    if commit:
        # With a commit the client asks nothing more, but it notes only that of a branch for later use offline.
        revision = commit if folder and folder.name == commit else None
        try:
            folder = Path(snapshot_download(name, revision=revision, allow_patterns=list(patterns)))
        except Exception as error:  # as in `_request`
            raise UserError(f"cannot download '{name}' ({first_line(error)}). Try again.") from error
    elif folder:
        warn_of_cache(name)
    else:
        forget(name)
        raise UserError(f"'{name}' is neither a path here nor a model that the Hub serves ({problem})")
    _folders[name, patterns] = folder
    return folder


def downloaded(name: str, patterns: Patterns) -> Path:
    """What `newest` gave, in this process or another. The Hub is asked only if that is gone."""
    if (name, patterns) not in _folders:
        folder = None if name in _answers else _in_cache(name, patterns)
        _folders[name, patterns] = folder or newest(name, patterns)
    return _folders[name, patterns]


def _in_cache(name: str, patterns: Patterns) -> Path | None:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, allow_patterns=list(patterns), local_files_only=True))
    except (FileNotFoundError, ValueError):  # It lacks some of the files, or no model can have that name.
        return None


def warn_of_cache(name: str) -> None:
    from huggingface_hub import constants

    if not constants.HF_HUB_OFFLINE:
        problem = f"the Hub does not serve '{name}' ({ask(name).problem})"
        warnings.warn(f"{problem}, so the cached copy is used. With HF_HUB_OFFLINE=1 it is not asked.", stacklevel=1)


@contextmanager
def offline() -> Iterator[None]:
    """In here the Hub's client, and transformers with it, reads only the cache."""
    from huggingface_hub import constants

    before, constants.HF_HUB_OFFLINE = constants.HF_HUB_OFFLINE, True
    try:
        yield
    finally:
        constants.HF_HUB_OFFLINE = before
