"""Download from the Hugging Face Hub, and use the local cache if the Hub does not answer in time.

Each process queries a repository only once. A name is a model's id, or `datasets/ORG/NAME` as in the Hub's URLs.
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
    """Hold the Hub's metadata for a repository, or the reason why the request failed."""

    commit: str | None = None  # This is the newest commit.
    problem: str = ""
    reached: bool = True
    card: Mapping[str, Any] = {}  # This is the YAML header of its model card.
    files: tuple[str, ...] = ()
    gated: bool = False


# A process keeps using the commit that it started with, even if another process downloads a newer one.
_answers: dict[str, Answer] = {}
_folders: dict[tuple[str, Patterns], Path] = {}


def ask(name: str) -> Answer:
    """Return the Hub's metadata for a repository. Only the first call in a process sends a request."""
    if name not in _answers:
        _answers[name] = _request(name)
    return _answers[name]


def forget(name: str) -> None:
    """Drop a repository's cached metadata after a failure, so that a notebook can retry after logging in."""
    _answers.pop(name, None)


def _repository(name: str) -> tuple[str, str]:
    """Return the repository's id and its type."""
    if name.startswith("datasets/") and name.count("/") == 2:
        return name.removeprefix("datasets/"), "dataset"
    return name, "model"


def _request(name: str) -> Answer:
    """Request a repository's metadata from the Hub, with one overall time limit.

    The request runs in a thread, because the client's own timeout applies to each of a host's addresses separately, and
    does not cover the DNS lookup.
    """
    from huggingface_hub import HfApi, constants, errors

    answers: queue.SimpleQueue[Answer] = queue.SimpleQueue()
    repo_id, kind = _repository(name)

    def request() -> None:
        try:
            info: Any = HfApi().repo_info(repo_id, repo_type=kind)
            card = info.card_data.to_dict() if info.card_data else {}
            files = tuple(file.rfilename for file in info.siblings or ())
            answers.put(Answer(info.sha, card=card, files=files, gated=bool(info.gated)))
        except errors.GatedRepoError:
            answers.put(Answer(None, "it is gated", gated=True))
        except errors.HfHubHTTPError as error:
            answers.put(Answer(None, first_line(error), reached=error.response.status_code < 500))
        except Exception as error:  # noqa: BLE001 (the HTTP library, and so its errors, differ between versions)
            answers.put(Answer(None, first_line(error), reached=False))

    threading.Thread(target=request, name="hub", daemon=True).start()
    try:
        return answers.get(timeout=constants.HF_HUB_ETAG_TIMEOUT)
    except queue.Empty:
        return Answer(None, f"no answer within {constants.HF_HUB_ETAG_TIMEOUT} s", reached=False)


def newest(name: str, patterns: Patterns) -> Path:
    """Return a local folder with a Hub repository's files that match glob patterns, downloading any newer version."""
    answer = ask(name)
    known = _folders.get((name, patterns))
    if known and answer.commit in (None, known.name):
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
        hint = " If it is private, log in with `hf auth login`." if answer.reached else ""
        raise UserError(problem + hint)
    _folders[name, patterns] = folder
    return folder


def _is_up_to_date(folder: Path, answer: Answer, patterns: Patterns) -> bool:
    """Tell whether a cached snapshot has the newest commit and all wanted files.

    The Hub's client could check this too, but it shows progress bars even when there is nothing to download.
    """
    from huggingface_hub.utils import filter_repo_objects

    wanted = filter_repo_objects(answer.files, allow_patterns=list(patterns))
    return folder.name == answer.commit and all((folder / file).exists() for file in wanted)


def _snapshot(name: str, patterns: Patterns, **options: Any) -> Path:
    from huggingface_hub import snapshot_download

    repo_id, kind = _repository(name)
    return Path(snapshot_download(repo_id, repo_type=kind, allow_patterns=list(patterns), **options))


def _download(name: str, patterns: Patterns) -> Path:
    try:
        return _snapshot(name, patterns)
    except Exception as error:  # The HTTP library's errors differ between versions.
        problem = (
            gate_problem(name, error) or f"cannot download '{_repository(name)[0]}' ({first_line(error)}). Try again."
        )
        raise UserError(problem) from error


def gate_problem(name: str, error: BaseException | None) -> str | None:
    """Return instructions for getting access if an error was caused by a gated Hub repository, or else None.

    The Hub's client and transformers wrap the original error, so the whole chain of causes is searched.
    """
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
    """Return the local folder of a repository that was downloaded earlier, and contact the Hub only if it is gone."""
    if (name, patterns) not in _folders:
        folder = None if name in _answers else _in_cache(name, patterns)
        _folders[name, patterns] = folder or newest(name, patterns)
    return _folders[name, patterns]


def _in_cache(name: str, patterns: Patterns) -> Path | None:
    """Return the cached snapshot of a repository, or None if there is none."""
    try:
        return _snapshot(name, patterns, local_files_only=True)
    # The cache lacks some of the files, or the name is not a valid repository id.
    except (FileNotFoundError, ValueError):
        return None


def warn_of_cache(name: str) -> None:
    """Warn that a cached copy is used because the Hub did not serve a repository, unless the user is offline."""
    from huggingface_hub import constants

    if not constants.HF_HUB_OFFLINE:
        problem = f"the Hub does not serve '{name}' ({ask(name).problem})"
        warnings.warn(f"{problem}, so the cached copy is used. With HF_HUB_OFFLINE=1 it is not asked.", stacklevel=1)


@contextmanager
def offline() -> Iterator[None]:
    """Make the Hub's client, and therefore transformers, read only from the local cache inside this block."""
    from huggingface_hub import constants

    before = constants.HF_HUB_OFFLINE
    constants.HF_HUB_OFFLINE = True
    try:
        yield
    finally:
        constants.HF_HUB_OFFLINE = before
