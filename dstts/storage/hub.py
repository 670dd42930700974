"""Download from the Hugging Face Hub. It is asked once, with a time limit, and the cache is used if it does not answer.

A name is a model's id, or `datasets/ORG/NAME` as in the Hub's URLs.
"""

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
    files: tuple[str, ...] = ()
    gated: bool = False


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


def _repository(name: str) -> tuple[str, str]:
    """Return the repository's id and its type."""
    if name.startswith("datasets/") and name.count("/") == 2:
        return name.removeprefix("datasets/"), "dataset"
    return name, "model"


def _request(name: str) -> Answer:
    """In a thread, since the client's own limit holds for each of a host's addresses, and not for looking them up."""
    from huggingface_hub import HfApi, constants
    from huggingface_hub.errors import GatedRepoError, HfHubHTTPError

    answers: queue.SimpleQueue[Answer] = queue.SimpleQueue()
    repo_id, kind = _repository(name)

    def request() -> None:
        try:
            info: Any = HfApi().repo_info(repo_id, repo_type=kind)
            card = info.card_data.to_dict() if info.card_data else {}
            files = tuple(file.rfilename for file in info.siblings or ())
            answers.put(Answer(info.sha, card=card, files=files, gated=bool(info.gated)))
        except GatedRepoError:
            answers.put(Answer(None, "it is gated", gated=True))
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
    """Return a folder with the repository's files that match, and download them unless the cache is up to date."""
    answer = ask(name)
    if (known := _folders.get((name, patterns))) and answer.commit in (None, known.name):
        return known
    folder = _in_cache(name, patterns)
    if answer.commit:
        if not (folder and _is_up_to_date(folder, answer, patterns)):
            folder = _download(name, patterns)
    elif folder:
        warn_of_cache(name)
    else:
        forget(name)
        if answer.gated:
            raise UserError(_how_to_get_access(name))
        repo_id, kind = _repository(name)
        problem = f"'{repo_id}' is neither a path here nor a {kind} that the Hub serves ({answer.problem})."
        raise UserError(problem + " If it is private, log in with `hf auth login`." * answer.reached)
    _folders[name, patterns] = folder
    return folder


def _is_up_to_date(folder: Path, answer: Answer, patterns: Patterns) -> bool:
    """Check this here, because the client shows its progress bars even when it has nothing to download."""
    from huggingface_hub.utils import filter_repo_objects

    wanted = filter_repo_objects(answer.files, allow_patterns=list(patterns))
    return folder.name == answer.commit and all((folder / file).exists() for file in wanted)


def _download(name: str, patterns: Patterns) -> Path:
    from huggingface_hub import snapshot_download

    repo_id, kind = _repository(name)
    try:
        return Path(snapshot_download(repo_id, repo_type=kind, allow_patterns=list(patterns)))
    except Exception as error:  # as in `_request`
        problem = gate_problem(name, error) or f"cannot download '{repo_id}' ({first_line(error)}). Try again."
        raise UserError(problem) from error


def gate_problem(name: str, error: BaseException | None) -> str | None:
    """Say how to get access if the repository's gate caused this error. The client and transformers wrap that cause."""
    from huggingface_hub.errors import GatedRepoError, HfHubHTTPError

    while error is not None:
        # A fine-grained token that may not read gated repositories gets a plain 403.
        forbidden = isinstance(error, HfHubHTTPError) and error.response.status_code in (401, 403)
        if isinstance(error, GatedRepoError) or (forbidden and ask(name).gated):
            return _how_to_get_access(name)
        error = error.__cause__
    return None


def _how_to_get_access(name: str) -> str:
    return (
        f"'{_repository(name)[0]}' is gated. Accept its licence at https://huggingface.co/{name}, and log in with "
        "`hf auth login` or set HF_TOKEN. The token must be allowed to read gated repositories."
    )


def downloaded(name: str, patterns: Patterns) -> Path:
    """What `newest` gave, in this process or another. The Hub is asked only if that is gone."""
    if (name, patterns) not in _folders:
        folder = None if name in _answers else _in_cache(name, patterns)
        _folders[name, patterns] = folder or newest(name, patterns)
    return _folders[name, patterns]


def _in_cache(name: str, patterns: Patterns) -> Path | None:
    from huggingface_hub import snapshot_download

    repo_id, kind = _repository(name)
    try:
        return Path(snapshot_download(repo_id, repo_type=kind, allow_patterns=list(patterns), local_files_only=True))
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

    before = constants.HF_HUB_OFFLINE
    constants.HF_HUB_OFFLINE = True
    try:
        yield
    finally:
        constants.HF_HUB_OFFLINE = before
