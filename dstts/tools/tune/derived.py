"""Recognising what dstts itself has made among the recordings: synthesised speech, and `dstts segment`'s clips."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dstts.audio.files import AudioFile, is_synthesised
from dstts.tools.segment.pieces import free_name, stamped
from dstts.tools.tune.ledger import Cue, Gap
from dstts.tools.tune.recordings import Findings, Found
from dstts.tools.tune.sounds import have_same_start


def leave_out_synthesised(findings: Findings) -> None:
    """Leave out what `dstts speak` wrote, which it marks with a tag."""
    wholes = {found.whole.path: found.whole for found in findings.recordings if not found.whole.embedded}
    ours = {path: audio for path, audio in wholes.items() if is_synthesised(path)}
    findings.recordings = [found for found in findings.recordings if found.whole.path not in ours]
    findings.unusable += [Gap(f"{path}: dstts synthesised it.", audio.seconds) for path, audio in ours.items()]


def attach_segments(findings: Findings) -> None:
    """Treat `dstts segment`'s listed clips as the timed lines of their recording, so that nothing is taken twice.

    Its other clips are dropped, since the user has deleted their rows.
    """
    groups: dict[tuple[Path, str], list[tuple[Found, float]]] = defaultdict(list)
    by_name: dict[str, list[AudioFile]] = defaultdict(list)
    for found in findings.recordings:
        path = found.whole.path
        if found.cue.end is None and (stamp := stamped(path.stem)):
            groups[path.parent, stamp[0]].append((found, stamp[1]))
        elif not found.whole.embedded and found.whole not in by_name[name := free_name(path.stem, ())]:
            by_name[name].append(found.whole)

    absorbed: set[Path] = set()
    lines = []
    for (_, name), clips in groups.items():
        listed = [(found, start) for found, start in clips if found.text]
        whole = next((audio for audio in by_name[name] if listed and _holds(audio, listed)), None)
        if whole:
            absorbed |= {whole.path, *(found.whole.path for found, _ in clips)}
            for found, start in listed:
                cue = Cue(found.text, round(start, 3), round(start + found.audio.seconds, 3))
                lines.append(replace(found, whole=whole, cue=cue))
        elif listed:
            deleted = [found.whole for found, _ in clips if not found.text]
            absorbed |= {audio.path for audio in deleted}
            findings.unusable += [Gap(f"{audio.path}: its row was deleted.", audio.seconds) for audio in deleted]
    findings.recordings = [found for found in findings.recordings if found.whole.path not in absorbed] + lines


def _holds(recording: AudioFile, clips: Sequence[tuple[Found, float]]) -> bool:
    found, start = max(clips, key=lambda clip: clip[0].audio.seconds)
    if start >= recording.seconds:
        return False
    stretch = replace(recording, offset=start, frames=round(found.audio.seconds * recording.rate))
    return have_same_start(found.audio, stretch)
