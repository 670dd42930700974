"""Write the run.yaml of `dstts tune`, and edit it in later runs without disturbing the user's keys or comments."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

import yaml

from dstts import files
from dstts.api.family import InitOptions
from dstts.config.data import Data
from dstts.config.relocation import TUNED_DATASET
from dstts.config.source import ConfigSource
from dstts.config.spelling import plain_key, plain_yaml
from dstts.config.writing import quoted
from dstts.console import Console
from dstts.data.corpus import MARK
from dstts.data.dataset import fraction_to_hold_out
from dstts.run.config import resolve_config
from dstts.run.data import read_data
from dstts.storage.checkpoint import newest_checkpoint
from dstts.tools.init import write_first_config
from dstts.tools.segment.dataset import LIST
from dstts.tools.tune.state import State
from dstts.trainer import sampler, schedule

_ENOUGH_HELD_OUT_CLIPS = 16
_MAX_HELD_OUT_FRACTION = 0.3


def held_out_fraction(clips: Sequence[str]) -> float:
    """Return the validation fraction that holds out one clip in eight, up to 16 clips.

    The config's default fraction is the minimum. Alone, it would often hold out a single clip of a small dataset.
    """
    count = min(_ENOUGH_HELD_OUT_CLIPS, math.ceil(len(clips) / 8))
    fraction = math.ceil(1000 * fraction_to_hold_out(count, clips)) / 1000
    return min(_MAX_HELD_OUT_FRACTION, max(fraction, Data.model_fields["held_out"].default))


def write_run_config(path: Path, base: str, state: State, clips: Sequence[str], ranks: int | None) -> None:
    """Write the same config as `dstts init`, but with paths that are relative to the config's folder."""
    state.held_out = held_out_fraction(clips)
    state.save()
    listed = state.folder / LIST
    options = InitOptions(base, [listed], state.language, state.out, held_out=state.held_out)
    with files.drafting(path) as draft:
        write_first_config(None, options, draft, gpus=ranks)
        text = draft.read_text(encoding="utf-8")
        text = text.replace(quoted(str(listed)), quoted(f"{TUNED_DATASET}/{LIST}"))
        text = text.replace(f"run_dir: {quoted(str(state.out))}", 'run_dir: "."  # the folder of this file')
        draft.write_text(text, encoding="utf-8")


def set_lexicon(path: Path, lexicon: Path) -> None:
    """Set `data.lexicon` in the config file, so that later runs use it too. Comments and all other keys stay."""
    lexicon_path = str(lexicon.expanduser().absolute())
    if ConfigSource(path).section("data").get("lexicon") == lexicon_path:
        return
    text = plain_yaml(files.read_text(path))
    data = _value(yaml.compose(text, Loader=yaml.SafeLoader), "data")
    if not isinstance(data, yaml.MappingNode) or not data.value:  # Validation reports this.
        return
    if earlier := _value(data, "lexicon"):
        text = f"{text[: earlier.start_mark.index].rstrip(' ')} {quoted(lexicon_path)}{text[earlier.end_mark.index :]}"
    else:
        first_key = data.value[0][0].start_mark
        separator = ", " if data.flow_style else "\n" + " " * first_key.column
        text = f"{text[: first_key.index]}lexicon: {quoted(lexicon_path)}{separator}{text[first_key.index :]}"
    files.write_bytes(path, text.encode())


def lower_held_out(path: Path, state: State, clips: Sequence[str], console: Console) -> None:
    """Lower the validation fraction in the config when the dataset has grown, unless the user has edited it.

    This only moves clips from validation to training, so a clip that was trained on is never scored.
    """
    wanted = held_out_fraction(clips)
    if state.held_out is None or 2 * wanted > state.held_out:
        return
    text = files.read_text(path)
    line = re.compile(rf"^(\s+held_out: ){re.escape(f'{state.held_out:g}')}(?=\s)", re.MULTILINE)
    if line.search(text):
        files.write_bytes(path, line.sub(rf"\g<1>{wanted:g}", text).encode())
        state.held_out = wanted
        state.save()
        console.say(f"the dataset has grown, so {path} now holds out {wanted:.1%} of it")


def for_repeated_phases(path: Path, overrides: Sequence[str]) -> list[str]:
    """Expand each override `phases.NAME.KEY=VALUE` to every phase of that name, since `extend` can repeat a phase."""
    phases = ConfigSource(path).tree.get("phases")
    names = [phase.get("name") for phase in phases if isinstance(phase, dict)] if isinstance(phases, list) else []
    expanded = []
    for override in overrides:
        section, _, rest = override.partition(".")
        name, _, assignment = rest.partition(".")
        indices = [index for index, each in enumerate(names) if each == plain_key(name)]
        if plain_key(section) == "phases" and len(indices) > 1:
            expanded += [f"phases.{index}.{assignment}" for index in indices]
        else:
            expanded.append(override)
    return expanded


def extend(path: Path, overrides: Sequence[str], console: Console) -> None:
    """Append a copy of the last phase to the config if the run is finished but its training clips have changed."""
    config = resolve_config(path, overrides)
    checkpoint = newest_checkpoint(config.run_dir)
    if checkpoint is None or len(checkpoint.manifest.position.phase_steps) < len(config.phase_list):
        return
    stored = checkpoint.manifest
    _, _, corpus = read_data(config, checkpoint)
    stream = sampler.ClipStream(corpus.seconds[: corpus.training_clips], config.seed, corpus.mix)
    is_finished = schedule.plan_phases(config, stream, stored.position)[-1].last_step <= stored.position.step
    has_same_clips = (stored.dataset, stored.audio) == (corpus.fingerprint, corpus.audio)
    if has_same_clips or not is_finished:
        return
    if any(plain_key(override.partition("=")[0]) == "phases" for override in overrides):
        console.warn("the clips have changed, but the run is finished. Add a phase to the `phases=` that you give.")
        return
    growth = corpus.training_clips / max(1, len(checkpoint.marks()) // MARK.itemsize)
    done = stored.position.phase_steps[-1][1]
    names = [phase.name for phase in config.phase_list]
    files.write_bytes(path, with_repeated_phase(files.read_text(path), names, done, growth).encode())
    console.say(f"the clips have changed since step {stored.position.step}, so {path} gets another {names[-1]} phase")


def with_repeated_phase(text: str, names: Sequence[str], done: int, growth: float) -> str:
    """Return a config's YAML text with a copy of its last phase appended. Comments and all other keys stay.

    `names` are the names of the run's phases, `done` is the number of steps that the last phase took, and `growth` is
    the number of training clips now, divided by their number then.
    """
    text = plain_yaml(text).rstrip("\n") + "\n"
    phases = _value(yaml.compose(text, Loader=yaml.SafeLoader), "phases")
    if not isinstance(phases, yaml.SequenceNode):  # The family's own phases are in use.
        listed = "".join(f"  - {{name: {name}}}\n" for name in names)
        if phases is not None:
            start = text.rfind("\n", 0, phases.start_mark.index) + 1
            text = text[:start] + text[text.index("\n", phases.end_mark.index) + 1 :]
        return with_repeated_phase(f"{text}phases:\n{listed}", names, done, growth)

    last = phases.value[-1]
    keys = [(key, value) for key, value in last.value if plain_key(key.value) != "steps"]
    if _value(last, "epochs") is None:
        steps = round(done * math.sqrt(max(1, growth)))
        keys.append((_scalar("str", "steps"), _scalar("int", str(steps))))
    copy = yaml.MappingNode(last.tag, keys, flow_style=True)
    item = yaml.serialize(copy, Dumper=yaml.SafeDumper, width=10**6, allow_unicode=True).strip()
    end = _end(last)
    if phases.flow_style:
        text = f"{text[:end]}, {item}{text[end:]}"
    else:
        end = text.index("\n", end) + 1
        line = f"{' ' * phases.start_mark.column}- {item}  # added by dstts tune, since the clips changed\n"
        text = text[:end] + line + text[end:]

    written = _value(last, "steps")
    if written is not None and written.value.isdecimal() and int(written.value) < done:  # An override lengthened it.
        text = f"{text[: written.start_mark.index]}{done}{text[written.end_mark.index :]}"
    return text


def _value(mapping: yaml.Node | None, key: str) -> yaml.Node | None:
    assert isinstance(mapping, yaml.MappingNode)  # The config has been validated.
    return next((value for name, value in mapping.value if plain_key(name.value) == key), None)


def _scalar(kind: str, value: str) -> yaml.ScalarNode:
    return yaml.ScalarNode(f"tag:yaml.org,2002:{kind}", value)


def _end(node: yaml.Node) -> int:
    """Return the offset where a YAML node's own text ends. PyYAML's end mark of a block includes later comments."""
    if isinstance(node, yaml.CollectionNode) and not node.flow_style:
        last = node.value[-1]
        return _end(last[1] if isinstance(node, yaml.MappingNode) else last)
    return int(node.end_mark.index)
