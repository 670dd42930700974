"""Recognise the input files that dstts itself made: synthesised speech, and clips from `dstts segment`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dstts.audio.files import AudioFile, is_synthesised
from dstts.tools.segment.pieces import free_name, stamped
from dstts.tools.tune.audio_search import have_same_start
from dstts.tools.tune.recordings import Excerpt, Scan
from dstts.tools.tune.state import Cue, Gap


def leave_out_synthesised(scan: Scan) -> None:
    """Leave out the recordings that `dstts speak` wrote, which carry a metadata tag that says so."""
    wholes = {excerpt.whole.path: excerpt.whole for excerpt in scan.excerpts if not excerpt.whole.embedded}
    synthesised = {path: audio for path, audio in wholes.items() if is_synthesised(path)}
    scan.excerpts = [excerpt for excerpt in scan.excerpts if excerpt.whole.path not in synthesised]
    scan.unusable += [Gap(f"{path}: dstts synthesised it.", audio.seconds) for path, audio in synthesised.items()]


def attach_segments(scan: Scan) -> None:
    """Turn the clips from `dstts segment` into timed cues of their source recording, so no audio is used twice.

    A clip that is missing from the list of `dstts segment` is dropped, since the user has deleted its row.
    """
    groups: dict[tuple[Path, str], list[tuple[Excerpt, float]]] = defaultdict(list)
    by_name: dict[str, list[AudioFile]] = defaultdict(list)
    for excerpt in scan.excerpts:
        path = excerpt.whole.path
        if excerpt.cue.end is None and (stamp := stamped(path.stem)):
            groups[path.parent, stamp[0]].append((excerpt, stamp[1]))
        elif not excerpt.whole.embedded and excerpt.whole not in by_name[free_name(path.stem, ())]:
            by_name[free_name(path.stem, ())].append(excerpt.whole)

    absorbed: set[Path] = set()
    lines = []
    for (_, name), clips in groups.items():
        listed = [(excerpt, start) for excerpt, start in clips if excerpt.cue.text]
        whole = next((audio for audio in by_name[name] if listed and _contains(audio, listed)), None)
        if whole:
            absorbed |= {whole.path, *(excerpt.whole.path for excerpt, _ in clips)}
            for excerpt, start in listed:
                cue = Cue(excerpt.cue.text, round(start, 3), round(start + excerpt.audio.seconds, 3))
                lines.append(replace(excerpt, whole=whole, cue=cue))
        elif listed:
            deleted = [excerpt.whole for excerpt, _ in clips if not excerpt.cue.text]
            absorbed |= {audio.path for audio in deleted}
            scan.unusable += [Gap(f"{audio.path}: its row was deleted.", audio.seconds) for audio in deleted]
    scan.excerpts = [excerpt for excerpt in scan.excerpts if excerpt.whole.path not in absorbed] + lines


def _contains(recording: AudioFile, clips: Sequence[tuple[Excerpt, float]]) -> bool:
    """Tell whether the longest of the clips is found in the recording at the time that its file name gives."""
    excerpt, start = max(clips, key=lambda clip: clip[0].audio.seconds)
    if start >= recording.seconds:
        return False
    stretch = replace(recording, offset=start, frames=round(excerpt.audio.seconds * recording.rate))
    return have_same_start(excerpt.audio, stretch)
