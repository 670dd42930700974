"""Test that the manual's keys, defaults, commands, examples and links match the product.

A table of keys has a header such as "Key under `model` of `xtts` and `kokoro` | Default", in which the section and the
families are optional. Each table row names one or more keys, where `.name` is a sibling of the preceding key, and gives
each key's default as YAML in backticks. A YAML mapping stands for all the keys of a section. A default may be described
in words only if the schema has no default for the key, or if each family sets its own.
"""

import re
import tomllib
from collections import Counter
from functools import cache
from pathlib import Path
from typing import get_args

import pytest
import typer
import yaml
from pydantic_core import to_jsonable_python

from dstts.api import Config, PhaseConfig, Section
from dstts.api.registry import family_named
from dstts.cli import app
from dstts.config.defaults import complete

ROOT = Path(__file__).parents[1]
PAGES = {
    str(path.relative_to(ROOT)): path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", ROOT / "checkpoints/README.md", *sorted(ROOT.glob("docs/*.md"))]
}
FAMILIES = sorted(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]["dstts.families"])
CLI = typer.main.get_command(app)
SHARED = "all families"
IN_WORDS = object()

FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
CODE = re.compile(r"`([^`]+)`")
FLAG = re.compile(r"(?<![\w-])--[a-z][\w-]*")
KEY_TABLE = re.compile(r"^\| Key(?: under (.+?))?(?: of (.+?))? \| Default \|.*\n\|-.*\n((?:\|.*\n)+)", re.MULTILINE)

FLAGS_OF_OTHER_TOOLS = """--help --num_gpus --no_ssh --node_rank --master_addr --master_port --include --nnodes
    --nproc_per_node --multi_gpu --num_processes --gpus-per-node --gpus-per-task --safe_serialization --no-deps
    --tts_weights --hp_file --arms --output --rm --shm-size --user --build-arg --seconds --curves --mute --rounds
    --private --local-dir --repo-type --ignore-requires-python"""

# These are the flags and keys that the docs of releases b85baab and ce41aee showed.
# Users' scripts and configs rely on them, so nothing may be removed from these lists.
DATASET_FLAGS = "--format --columns --separator --encoding --audio-dir --language"
RELEASED_FLAGS = {
    "bench": "--config --ranks --steps --json --parity --no-parity",
    "check": f"--config --json --cache {DATASET_FLAGS}",
    "demo": "--family --ranks --seed --out --data --base --language --clips --strings",
    "doctor": "--hostfile --master-port",
    "evaluate": f"""--base --data --lines --voice --out --json --vocoder --clips --clone --recogniser {DATASET_FLAGS}
        --digits-only --speaker-model --seed --device --step""",
    "export": "--out --format --step --language-as",
    "init": f"--base --data --family --out --all-phases --lora --no-lora {DATASET_FLAGS}",
    "pin": "--step --remove",
    "plan": "--config --gpus --gpu-memory --json --cpu --tflops --bandwidth",
    "report": "--out",
    "segment": "--out --language --speaker --whisper --min-seconds --max-seconds --min-pause",
    "serve": "--host --port --key --voice --max-characters --queue --step --device --vocoder",
    "speak": """--text --lines --voice --out --vocoder --language --temperature --seed --device --speed --step
        --keep-voice --dry-run --overwrite""",
    "stop": "--wait --no-wait",
    "suspects": "--top --step --json",
    "train": "--config --config_path --ranks --hostfile --master-port",
    "tune": "--base --out --ranks --language --speaker --whisper",
}
STYLE_KEYS = """tokens width layers style_width longest_duration mel.{sample_rate,fft,window,hop,silence}
    bert.{layers,width,heads,inner_width,embedding_width,positions} slm.head_channels
    decoder.{kind,upsample_rates,upsample_kernels,width,text_width,channels,block_kernels,block_dilations}
    decoder.{istft_fft,istft_hop} discriminators.{periods,resolutions,period_channels,fft_channels}"""
MEL_KEYS = "mel.{sample_rate,fft,window,hop,bands,lowest,highest,preemphasis} audio.{trim_db,peak,rms_db}"
TACOTRON_KEYS = f"""base preset {MEL_KEYS} max_reduction reduction dropout recurrent_dropout longest_clip
    decoding.{{longest_seconds,griffin_lim_iterations,sharpening}}
    text.{{phonemizer,dialect,cleaner,arpabet,blanks,ends}} encoder_width decoder_width postnet_width
    location_filters norm_clips"""
RELEASED_KEYS = {
    SHARED: """family model run_dir start_from seed deepspeed precision activation_checkpointing compile report trial
        format_version batch.{seconds,clips,micro_seconds,shares} optimizers.{betas,eps,weight_decay}
        save.{every,epochs,minutes,keep,best,check_space,deepspeed} timeouts.{step,other}
        phases.{name,steps,epochs,lr,clip_norm,batch,freeze,unfreeze} phases.schedule.{kind,warmup,hold,floor}
        phases.losses.{weight,start,warmup} data.{eval,held_out,language,max_rejected,cache}
        data.train.{path,weight,format,columns,separator,encoding,audio_dir,language,speaker}
        evaluate.{speak,every,clips,voices,recogniser,digits_only,speaker_model,ranked_clips,patience,on_cpu}
        evaluate.sentences.{text,speaker,language} trackers.wandb.{project,entity,name,tags,offline}
        trackers.tensorboard evaluate.naturalness data.workers phases.batch.{seconds,clips,micro_seconds,shares}
        data.eval.{path,weight,format,columns,separator,encoding,audio_dir,language,speaker}""",
    "xtts": """base preset lora.{rank,alpha} new_tokens dropout attention_dropout slm.name guidance.{heads,tolerance}
        training.{reference_seconds,speaker_seconds,crop_seconds,slm_crop_seconds,code_noise,codec_crop_codes}
        training.{codebook_decay,loss_fft_sizes,loss_mel_fft,loss_mel_bands,loss_floor} vocoder.kind
        decoding.{temperature,top_k,top_p,repetition_penalty,reference_seconds,reference_chunk_seconds}
        training.lowest_peak slm.head_channels aligner.width codec.{codes,code_width,channels,blocks}
        mel.{sample_rate,bands,hop,window,codec_fft,reference_fft,reference_hop,reference_window,f_max,floor}
        gpt.{layers,width,heads,text_tokens,text_positions,code_positions,encoder_layers,trains_on_text_stop}
        gpt.{perceiver_layers,perceiver_latents,perceiver_heads,perceiver_head_width}
        vocoder.{sample_rate,channels,upsample_rates,upsample_kernels,block_kernels,block_dilations}
        speaker_encoder.{bands,channels,blocks,attention_width,vector_width}
        discriminators.{periods,period_channels,fft_sizes,fft_channels}""",
    "styletts2": """base base_stage preset pretrained.{aligner,pitch,bert} multispeaker dropout slm.name text pitch
        aligner.kind training.{crop_frames,fine_tune} noise.{sigma_data,estimate_sigma_data}
        adversarial.{texts,shortest_text,crop_frames,batch_share,discriminator_every,norm_threshold,gradient_scale}
        adversarial.sigma decoding.{diffusion_steps,guidance_scale,timbre,prosody} style_channels
        noise.{log_sigma_mean,log_sigma_std,text_dropout} diffusion.{layers,heads,head_width,multiplier}
        aligner.{width,embedding_width} """
    + STYLE_KEYS,
    "kokoro": f"base preset voice dropout training.{{pieces,piece_frames}} slm.name {STYLE_KEYS}",
    "llm": """base preset codec codebooks max_tokens lora.{rank,alpha} architecture training.code_noise
        decoding.{temperature,top_k,top_p,repetition_penalty}
        layout.{row,chat,code,first_code,text,loss,clones,drops_repeats}""",
    "tacotron2": f"""{TACOTRON_KEYS} scale.{{log,gain,floor,mean,deviation}}
        scale.span.{{reference,depth,limit,symmetric,clip}} coarse_reduction stop_weight separate_stop_net
        attention_norm prenet_norm prenet_dropout speak_with_dropout equal_clips speaker_width prenet_width
        attention_width""",
    "tacotron": f"""{TACOTRON_KEYS} depth_db stop_level silent_steps embedding_width projection_width encoder_kernels
        postnet_kernels highways""",
    "wavernn": f"""base preset mels_from {MEL_KEYS} depth_db output bits crop_frames context upsampling rnn_width
        head_width resnet_width resnet_blocks feature_width decoding.{{piece,overlap}} norm_clips dropout""",
}


def section_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, Section):
        return annotation
    return next(filter(None, map(section_in, get_args(annotation))), None)


def defaults_in(section, prefix="", values=None):
    """Return a config section's defaults by dotted key, with None for a key that holds a nested section."""
    found = {}
    for name, field in section.model_fields.items():
        default = None if field.is_required() else field.get_default(call_default_factory=True)
        default = getattr(values, name, default)
        if inner := section_in(field.annotation):
            found[prefix + name] = None
            found |= defaults_in(inner, f"{prefix}{name}.", default if isinstance(default, Section) else None)
        else:
            found[prefix + name] = to_jsonable_python(default)
    return found


def tiny_defaults(config):
    family = family_named(config.family)
    tiny = config.model_copy(update={"model": {"preset": "tiny"}})
    return family.defaults(tiny, family.bases.settings(tiny.model))


@cache
def schema(owner):
    if owner == SHARED:
        return defaults_in(Config)
    keys = defaults_in(family_named(owner).bases.schema, "model.")
    for phase in tiny_defaults(Config.model_validate({"family": owner, "data": {"train": "data"}})).phases.values():
        keys |= defaults_in(type(phase), "phases.")
    return {key: default for key, default in keys.items() if key not in defaults_in(PhaseConfig, "phases.")}


def flattened(key, value):
    if not (isinstance(value, dict) and value):
        return [(key, value)]
    return [pair for name, inner in value.items() for pair in flattened(f"{key}.{name}", inner)]


def defaults_in_row(row):
    """Return the key, the parsed default and the text of the Default cell for each key in a table row."""
    names, cell = (part.strip() for part in row.split("|")[1:3])
    keys = []
    for name in CODE.findall(names):
        name = re.sub(r"\.[A-Z]+\b", "", name)  # a placeholder, such as NAME
        keys.append(keys[-1].rpartition(".")[0] + name if name.startswith(".") else name)
    literals = [yaml.safe_load(literal) for literal in CODE.findall(cell)] or [IN_WORDS] * len(keys)
    assert len(literals) == len(keys) > 0, f"give a default for each key: {row}"
    return [(*pair, cell) for key, literal in zip(keys, literals, strict=True) for pair in flattened(key, literal)]


def documented(owner):
    for text in PAGES.values():
        for sections, owners, rows in KEY_TABLE.findall(text):
            if owner in (CODE.findall(owners) or [SHARED]):
                for prefix in [f"{section}." for section in CODE.findall(sections)] or [""]:
                    for row in rows.splitlines():
                        yield from ((prefix + key, default, cell) for key, default, cell in defaults_in_row(row))


def flags_of(command):
    options = [option for option in command.params if option.param_type_name == "option"]
    return {flag: option for option in options for flag in (*option.opts, *option.secondary_opts)}


def code_in(text):
    """Return a page's inline code spans and shell commands, joining indented lines to the command before them."""
    blocks = [block for language, block in FENCE.findall(text) if language in ("", "sh")]
    lines = [line for block in blocks for line in re.sub(r"\n +", " ", block).splitlines()]
    return lines + CODE.findall(FENCE.sub("", text))


def commands_in(text):
    for code in code_in(text):
        if match := re.match(r"dstts ([a-z]+)\b([^#]*)", code):
            yield match.groups()


def anchors_in(text):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", text), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def expanded(keys):
    """Yield the keys with their braces expanded as in a shell, so that `a.{b,c}` gives `a.b` and `a.c`."""
    for word in keys.split():
        prefix, _, names = word.removesuffix("}").rpartition("{")
        yield from (prefix + name for name in names.split(","))


@pytest.mark.parametrize("owner", [SHARED, *FAMILIES])
def test_the_reference_has_each_key_once_and_no_other(owner):
    counts = Counter(key for key, _, _ in documented(owner))
    sections = {key.rpartition(".")[0] for key in schema(owner)}
    assert schema(owner).keys() - sections - counts.keys() == set(), "not documented"
    assert counts.keys() - schema(owner).keys() == set(), "not in the schema"
    assert [key for key, count in counts.items() if count > 1] == []


@pytest.mark.parametrize("owner", [SHARED, *FAMILIES])
def test_the_reference_has_the_schemas_defaults(owner):
    for key, shown, cell in documented(owner):
        default = schema(owner)[key]
        if shown is IN_WORDS:
            assert default in (None, [], {}) or cell in ("the family's", "the base's"), (
                f"show the default of {key}, {default}"
            )
        else:
            assert shown == default, key


@pytest.mark.parametrize("page", PAGES)
def test_keys_that_a_page_mentions_exist(page):
    known = {key for owner in (SHARED, *FAMILIES) for key in schema(owner)}
    sections = "|".join({key.partition(".")[0] for key in known if "." in key} - {"phases", "optimizers"})
    mentions = re.findall(rf"(?<![\w./-])(?:{sections})(?:\.[a-z_]+)+\b(?!\()", " ".join(code_in(PAGES[page])))
    keys = {mention for mention in mentions if not mention.endswith((".pth", ".onnx", ".safetensors", ".py"))}
    assert keys - known == set()


@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if "```yaml" in text])
def test_example_configs_are_valid(page):
    for block in [block for language, block in FENCE.findall(PAGES[page]) if language == "yaml"]:
        config = Config.model_validate({"data": {"train": "data"}} | yaml.safe_load(block))
        if config.family in FAMILIES:
            family_named(config.family).bases.schema.model_validate(config.model)
            complete(config, tiny_defaults(config))  # The example's own base would have to be downloaded.


def test_the_reference_has_each_command_with_its_flags_and_their_defaults():
    page = PAGES["docs/commands.md"]
    dataset_flags = " ".join(FLAG.findall(re.search("The dataset options are (.*)", page)[1]))
    synopses = dict(commands_in("\n".join(match[0] for match in FENCE.finditer(page))))
    assert synopses.keys() == CLI.commands.keys()
    for name, synopsis in synopses.items():
        flags = flags_of(CLI.commands[name])
        shown = set(FLAG.findall(synopsis.replace("DATASET OPTIONS", dataset_flags)))
        assert shown == flags.keys() - {"--config_path"}, name
        for flag, value in re.findall(r"\[(--[\w-]+) ([a-z\d][^]]*)]", synopsis):
            assert to_jsonable_python(flags[flag].default) == yaml.safe_load(value), f"{name} {flag}"
    assert {"--config_path", *flags_of(CLI)} <= set(FLAG.findall(page))


@pytest.mark.parametrize("page", PAGES)
def test_commands_and_flags_that_a_page_shows_exist(page):
    for name, arguments in commands_in(PAGES[page]):
        assert name in CLI.commands
        assert set(FLAG.findall(arguments)) <= flags_of(CLI.commands[name]).keys(), f"dstts {name}{arguments}"
    dstts_flags = {flag for command in (CLI, *CLI.commands.values()) for flag in flags_of(command)}
    code = "\n".join(code_in(PAGES[page]))
    assert set(FLAG.findall(code)) - dstts_flags - set(FLAGS_OF_OTHER_TOOLS.split()) == set()
    targets = re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert set(re.findall(r"\bmake ([a-z-]+)", code)) <= set(targets)
    assert [path for path in re.findall(r"\b(?:launch|benchmarks)/[\w.]+", code) if not (ROOT / path).exists()] == []


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    for link in re.findall(r"]\((?!https?:)([^)]+)\)", CODE.sub("", FENCE.sub("", PAGES[page]))):
        path, _, anchor = link.partition("#")
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), link
        assert not anchor or anchor in anchors_in(target.read_text(encoding="utf-8")), link


def test_the_readme_lists_every_page():
    assert [page for page in PAGES if page.startswith("docs/") and f"({page})" not in PAGES["README.md"]] == []


@pytest.mark.parametrize("name", RELEASED_FLAGS)
def test_released_flags_still_exist(name):
    assert set(RELEASED_FLAGS[name].split()) <= flags_of(CLI.commands[name]).keys()


@pytest.mark.parametrize("owner", RELEASED_KEYS)
def test_released_keys_still_exist(owner):
    keys = {key if owner == SHARED else f"model.{key}" for key in expanded(RELEASED_KEYS[owner])}
    if owner in ("tacotron2", "tacotron"):
        keys.add("phases.reduction")
    assert keys - schema(owner).keys() == set()
