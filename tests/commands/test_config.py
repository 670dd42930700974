import pickle
import shutil
from pathlib import Path

import pytest
import yaml

import dstts
from dstts.api.registry import family_named
from dstts.config.source import ConfigSource
from dstts.config.writing import YamlWriter
from dstts.errors import UserError
from dstts.families.tacotron.config import TacotronPhase
from dstts.run.config import resolve_config
from dstts.storage.run_folder import write_config
from tests.support import kokoro, llm, upstream
from tests.support.commands import command

EXAMPLES = sorted((Path(__file__).parents[2] / "launch").glob("*.yaml"))


@pytest.fixture
def resolve(tmp_path, dataset):
    def resolve(extra="", *overrides):
        path = tmp_path / "run.yaml"
        path.write_text(f"model: {{preset: tiny}}\ndata: {{train: {dataset}}}\nrun_dir: {tmp_path / 'run'}\n{extra}")
        return resolve_config(path, overrides)

    return resolve


def test_left_out_keys_get_the_familys_defaults(resolve):
    config = resolve("phases: [{name: joint, epochs: 2, lr: {gpt: 1e-5}, losses: {adversarial: 3}}]")
    (phase,) = config.phases
    assert (phase.steps, phase.epochs, phase.lr["gpt"], phase.lr["vocoder"]) == (None, 2, 1e-5, 1e-4)
    assert (phase.losses["adversarial"].weight, phase.losses["adversarial"].warmup) == (3, 20)
    assert [phase.name for phase in resolve().phases] == ["codec", "pretrain", "joint", "slm_adversarial"]


def test_the_resolved_config_resolves_to_itself(resolve):
    config = resolve("phases: [{name: codec, epochs: 1.5, lr: 1e-5, batch: {clips: 3}}]", "data.language=no")
    write_config(config, [])
    assert resolve_config(config.run_dir / "config.yaml") == config
    assert config.data.language == "no"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("lr=1e-5", "Did you mean 'phases.NAME.lr'"),
        ("keep=3", "Did you mean 'save.keep'"),
        ("save.best=codes+wer", "only losses can be added"),
    ],
)
def test_a_key_in_the_wrong_place_is_shown_its_own(resolve, override, message):
    with pytest.raises(UserError, match=message):
        resolve("", override)


def test_a_constant_schedule_has_no_warmup_unless_it_is_given_one(resolve):
    config = resolve(
        "phases: [{name: codec, schedule: constant}, {name: pretrain, schedule: {kind: constant, warmup: 7}}]"
    )
    assert [phase.schedule.warmup for phase in config.phases] == [0, 7]


def test_a_mistake_in_a_shared_key_is_named_before_torch_is_imported(tmp_path):
    (tmp_path / "run.yaml").write_text("data: {train: here}")
    script = "import atexit, sys, dstts.cli; atexit.register(lambda: print('torch' in sys.modules)); dstts.cli.main()"
    output = command("python", "-c", script, "train", "--config", tmp_path / "run.yaml", "lr=1e-5", status=2)
    assert "phases.NAME.lr" in output
    assert "False" in output.split()


def test_overrides_reach_nested_keys_and_phases_by_name_or_index(resolve):
    overrides = (
        "model.gpt.layers=1",
        "batch.clips=7",
        "phases.joint.epochs=2",
        "phases.0.steps=9",
        "phases.1.freeze=[vocoder]",
    )
    config = resolve("batch: {seconds: 5}", *overrides)
    assert (config.model["gpt"]["layers"], config.model["gpt"]["width"]) == (1, 64)
    assert (config.batch.clips, config.batch.seconds) == (7, None)
    assert (config.phases[0].steps, config.phases[1].freeze, config.phases[2].epochs) == (9, ("vocoder",), 2)


def test_a_datasets_keys_survive_in_the_resolved_config(resolve, dataset):
    keys = f"path: {dataset}, format: Common-Voice, separator: tab, columns: {{text: 2, speaker: }}, audio_dir: a\\b"
    config = resolve("", f"data.train={{{keys}}}")
    (source,) = config.data.train
    assert (source.format, source.separator, source.columns) == ("commonvoice", "\t", {"text": "2", "speaker": ""})
    assert source.audio_dir == Path("a/b").absolute()
    write_config(config, [])
    assert resolve_config(config.run_dir / "config.yaml") == config


CLEAN = """# Café
family: xtts
model:
  preset: tiny
data:
  train: "data/train"
run_dir: runs/née
deepspeed: zero3
phases:
  - {name: codec, steps: 2}
"""


@pytest.mark.filterwarnings("ignore:.*is not UTF-8, and is read as")
@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("/", "\\").encode(),
        CLEAN.replace("  ", "\t").replace(": ", ":\t").replace("\n", "\t# note\n").encode(),
        CLEAN.replace("  ", "\u00a0\u00a0").replace(": ", ":\u00a0").encode(),
        CLEAN.replace("family: xtts", "Family: XTTS").replace("codec", "Codec").replace("zero", "ZeRO").encode(),
        CLEAN.replace('"data/train"', "\u201cdata/train\u201d").replace("é", "e\u0301").encode(),
        f"```yaml\n{CLEAN}```\n".encode(),
    ],
    ids=["bom", "utf-16", "no-bom", "ansi", "backslashes", "tabs", "no-break", "case", "typeset", "fenced"],
)
def test_a_config_as_people_save_it_is_the_clean_one(tmp_path, monkeypatch, content):
    monkeypatch.chdir(tmp_path)
    Path("data/train").mkdir(parents=True)
    Path("runs/née").mkdir(parents=True)
    Path("clean.yaml").write_bytes(CLEAN.encode())
    Path("{saved}.yaml").write_bytes(content)
    assert resolve_config(Path("{saved}.yaml")) == resolve_config(Path("clean.yaml"))


@pytest.mark.parametrize("written", [r'"runs\Users\new\_a"', r'"runs\\Users\\new\\_a"', r"runs\Users\new\_a"])
def test_backslashes_become_slashes_only_in_paths(tmp_path, written):
    path = tmp_path / "run.yaml"
    path.write_text(f'run_dir: {written}\nmodel:\n  codec: {written}\n  text: "a\\tb\\n"\n')
    source = ConfigSource(path)
    source.add_path_keys(["codec"])
    assert source.tree == {"run_dir": "runs/Users/new/_a", "model": {"codec": "runs/Users/new/_a", "text": "a\tb\n"}}


def test_typed_settings_are_parsed_once_and_never_stale(resolve):
    schema = family_named("xtts").bases.schema
    config = resolve()
    settings = config.settings(schema)
    copy = pickle.loads(pickle.dumps(config))
    assert copy == config == resolve()
    assert copy.settings(schema) is settings
    assert settings == schema.model_validate(config.model)

    changed = config.model_copy(update={"model": config.model | {"preset": "other"}})
    assert (changed.settings(schema).preset, config.settings(schema).preset) == ("other", "tiny")
    config.model["gpt"]["layers"] = 7
    assert config.settings(schema).gpt.layers == 7


def test_a_phases_own_keys_are_typed(resolve):
    config = resolve("family: tacotron2\nphases: [{name: train, steps: 3, reduction: 2}]")
    phase = config.phase_list[0].settings(TacotronPhase)
    assert (phase.reduction, phase.steps) == (2, 3)


def test_written_yaml_reads_back_with_and_without_its_disabled_keys():
    texts = ["no", "", "1e3", "12", "null", "a: b # c", "C:\\new", 'say "hi"\n', "Zoë \U0001f600\u2028", "x" * 200]
    phases = [{"name": "a", "lr": 1e-5}, {"name": "b", "texts": texts}]
    tree = {"model": {"base": None, "lora": {"rank": 16}, "no": True}, "save": {}, "phases": phases}
    text = "\n".join(YamlWriter({"phases.0.lr": "Why."}, ["model.lora", "phases.1"]).lines(tree))
    assert "lr: 1.0e-05  # Why.\n" in text
    assert yaml.safe_load(text) == tree | {"model": {"base": None, "no": True}, "phases": phases[:1]}
    assert yaml.safe_load(text.replace("\n  # ", "\n  ")) == tree


def test_yaml_anchors_work(resolve):
    config = resolve("phases:\n  - &first {name: codec, steps: 4}\n  - {<<: *first, name: pretrain}")
    assert [(phase.name, phase.steps) for phase in config.phases] == [("codec", 4), ("pretrain", 4)]


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("precison: bf16", "run.yaml, line 4: precison: unknown key. Did you mean 'precision'?"),
        ("phases:\n  - name: codec\n    stpes: 3", "line 6: phases.0.stpes: unknown key. Did you mean 'steps'?"),
        ("phases: [{name: codec, schedule: {warmpu: 3}}]", "Did you mean 'warmup'?"),
        ("phases: [{name: codec, losses: {codec: {wieght: 3}}}]", "Did you mean 'weight'?"),
        ("optimizers: {gpt: {beta: 3}}", "Did you mean 'betas'?"),
        ("phases: [{name: pretrian}]", "unknown phase 'pretrian'. Did you mean 'pretrain'?"),
        ("phases: [{name: joint, freeze: [vocodr]}]", "Did you mean 'vocoder'?"),
        ("phases: [{name: joint, losses: {mell: 1}}]", "Did you mean 'mel'?"),
        ("phases: [{name: codec, lr: {gpt: 1}}]", "unknown component in the codec phase"),
        ("phases: [{name: codec, lr: fast}]", "phases.0.lr: input should be a valid number"),
        ("phases: [{name: codec, steps: 1, epochs: 1}]", "`steps` or `epochs`, not both"),
        ("phases: [{name: pretrain}, {name: codec}]", "The codec phase belongs first"),
        ("phases: []", "phases: "),
        ("batch: {seconds: -1}", "batch.seconds: input should be greater than 0, not '-1'"),
        ("batch: 32", "batch: expected a section"),
        ("seed: 1\nseed: 2", "line 5: seed is given twice"),
        ("save:\n  keep: 2\n\tevery: 3", "line 6: this is not valid YAML"),
        ("Seed: 1\nseed: 2", "line 5: seed is given twice"),
        ("\nseed: \x1b1", "line 5: the character U+001B"),
        pytest.param("seed: " + "[" * 40 + "]" * 40, "at most 32 levels", id="deep"),
        pytest.param("seed: " + "[" * 100_000, "at most 32 levels", id="deeper-than-the-stack"),
        pytest.param("#" * 250_000, "may have 250,000 bytes", id="large"),
        ("deepspeed: zero4", "line 4: deepspeed: 'zero4' is neither a file nor a shipped config"),
        ("family: xts", "Did you mean 'xtts'?"),
        ("format_version: 2\nnew_key: 1", "Upgrade dstts"),
        ("seed: !!python/object/apply:os.getpid []", "seed: input should be a valid integer"),
        ("seed: &loop [*loop]", "at most 32 levels"),
    ],
)
def test_a_mistake_in_the_file_is_located_and_explained(resolve, extra, message):
    with pytest.raises(UserError) as error:
        resolve(extra)
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.gpt.layer=2", "the override 'model.gpt.layer=2': model.gpt.layer: unknown key. Did you mean 'layers'?"),
        ("model.gpt.heads=5", "must divide by 4 and by `heads`"),
        ("model.preset=tinny", "Did you mean 'tiny'?"),
        ("model.lora.rank=4", "adapters need a pretrained `base`"),
        ("data.train=[{path: a, weight: 2}, b]", "give every dataset of `train` a weight, or none"),
        ("data.train=[{path: a, wieght: 2}]", "Did you mean 'weight'?"),
        ("model.preset=", "give either `base`"),
        ("model={base: /nowhere}", "model.base: there is nothing at /nowhere"),
        ("data.train={path: a, format: pipper}", "Did you mean 'piper'?"),
        ("data.train={path: a, columns: {txet: 2}}", "Did you mean 'text'?"),
        ("data.train={path: a, columns: {text: 0}}", "counted from 1"),
        ("data.train={path: a, encoding: ansi-ish}", "unknown encoding"),
        ("data.train=/nowhere", "data.train: there is no dataset at /nowhere"),
        ("phases.jont.steps=1", "Did you mean 'joint'?"),
        ("run_dir.deep=1", "run_dir is a single value"),
        ("seed", "An override reads dotted.key=value"),
    ],
)
def test_a_mistake_in_an_override_is_explained(resolve, override, message):
    with pytest.raises(UserError) as error:
        resolve("", override)
    assert message in str(error.value)


def test_a_bases_architecture_cannot_be_changed(resolve, exported):
    with pytest.raises(UserError, match=r"model\.gpt\.layers: .* has 2, and its weights depend on that"):
        resolve("", f"model={{base: {exported}, gpt: {{layers: 5}}}}")


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_the_example_configs_are_valid(tmp_path, dataset, exported, example):
    base = [f"model.base={exported}"] if "  base:" in example.read_text() else []
    if "family: styletts2" in example.read_text():
        base = [f"model.base={upstream.write_checkpoint(tmp_path / 'base/epochs_2nd_00020.pth')}"]
    if "family: kokoro" in example.read_text():
        base = [f"model.base={kokoro.write_base(tmp_path / 'base')}"]
    if "family: llm" in example.read_text():
        base = [f"model.base={llm.write_base(tmp_path / 'base')}", "model.codec=kyutai/mimi"]
    assert resolve_config(example, [f"data.train={dataset}", f"run_dir={tmp_path}", *base]).phases


@pytest.mark.parametrize("value", ["my/path", ["my/path"], [["my/path"]]])
@pytest.mark.parametrize(
    "key", ["model", "model.gpt", "data", "batch", "optimizers", "save", "evaluate", "trackers", "timeouts"]
)
def test_a_single_value_or_a_list_in_place_of_a_section_is_named(tmp_path, key, value):
    section, _, inner = key.partition(".")
    tree = {"model": {"preset": "tiny"}, "data": {"train": "data"}}
    tree[section] = tree[section] | {inner: value} if inner else value
    path = tmp_path / "run.yaml"
    path.write_text(yaml.safe_dump(tree))
    message = rf"run\.yaml, line \d: {key}: expected a section"
    with pytest.raises(UserError, match=message):
        resolve_config(path)
    with pytest.raises(UserError, match=message):
        ConfigSource(path).section(*key.split("."))


@pytest.mark.parametrize(("section", "key"), [("model", "base"), ("data", "train")])
def test_a_path_in_place_of_a_section_is_shown_its_key(resolve, section, key):
    with pytest.raises(UserError, match=f"Write `{key}: my/path` on an indented line under `{section}:`"):
        resolve("", f"{section}=my/path")


def test_a_base_of_another_project_is_named(tmp_path, resolve):
    (tmp_path / "csm").mkdir()
    (tmp_path / "csm/config.json").write_text('{"model_type": "csm"}')
    with pytest.raises(UserError, match=r"model\.base: .*Sesame CSM"):
        resolve("", f"model={{base: {tmp_path / 'csm'}}}")


def test_speaking_from_a_run_names_a_path_in_place_of_its_model_section(tmp_path, trained_run):
    shutil.copytree(trained_run / "step-8", tmp_path / "step-8")
    shutil.copy(trained_run / "metrics.jsonl", tmp_path)
    header = (trained_run / "config.yaml").read_text().splitlines()[0]
    (tmp_path / "config.yaml").write_text(f"{header}\nmodel: my/path\n")
    with pytest.raises(UserError, match=r"config\.yaml, line 2: model: expected a section"):
        dstts.load(tmp_path)
