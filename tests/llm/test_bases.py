"""Test which base models and codecs the family `llm` accepts, and how it refuses the others."""

import itertools
import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

import dstts
from dstts.api import InitOptions, UserError
from dstts.api.lm import codec_geometry, open_codec
from dstts.api.nn import ConvTranspose1d, use_fast_convolutions
from dstts.api.registry import family_of
from dstts.api.testing import recipe_of
from dstts.families.llm.bases import BASES
from dstts.lm.codecs import snac_noise
from dstts.run.config import resolve_config
from dstts.run.data import read_data
from dstts.storage.meta_init import build_on_meta
from dstts.tools.init import write_first_config
from dstts.tools.plan import Hardware, make_plan
from tests.support import llm


def edited(base, folder, **keys):
    shutil.copytree(base, folder)
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | keys))
    return folder


def first_weights(path):
    lm = recipe_of(path)[1].components["lm"]
    return lm.pretrained(build_on_meta(lm.build))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model_type": "own", "auto_map": {"AutoModelForCausalLM": "own.OwnLM"}}, r"is a OwnLM \(own\), whose code"),
        ({"auto_map": {"AutoModelForCausalLM": "own.OwnLM"}}, r"is a OwnLM \(llama\), whose code"),
        ({"model_type": "t5"}, "type t5, which transformers .* does not know as a causal"),
        ({"quantization_config": {"bits": 4}}, "is quantised"),
    ],
)
def test_a_base_that_transformers_does_not_load_is_refused_by_name(tmp_path, dataset, base, mimi, keys, message):
    folder = edited(base, tmp_path / "base", **keys)
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(UserError, match=message):
        resolve_config(llm.write_config(tmp_path, dataset, folder, mimi))
    with pytest.raises(UserError, match=message):
        dstts.load(folder)
    assert not (tmp_path / "ran").exists()


def test_code_beside_an_architecture_that_transformers_has_is_not_run(tmp_path, dataset, base, mimi):
    own = {"AutoModelForCausalLM": "own.LlamaForCausalLM", "AutoConfig": "own.LlamaConfig"}
    folder = edited(base, tmp_path / "base", auto_map=own, attn_implementation="someone/kernel")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert first_weights(llm.write_config(tmp_path, dataset, folder, mimi))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"codec": None}, "model.codec: .* has no audio tokens"),
        ({"architecture": {"hidden_size": 8}}, "model.architecture: it applies only to a preset"),
        ({"layout": {"row": "{text}{speech}"}}, "model.layout: it needs {text}, and then {speech} between two tokens"),
        ({"layout": {"code": "<code>"}}, "`code` needs {}"),
        ({"layout": {"chat": "Say:"}}, "has no chat template"),
        ({"codec": "/nowhere"}, "model.codec: there is nothing at /nowhere"),
        ({"max_tokens": 16}, r"are \d+ tokens, and 16 fit"),
    ],
)
def test_a_config_that_cannot_work_says_why(tmp_path, dataset, base, mimi, model, message):
    with pytest.raises(UserError, match=message):
        recipe_of(llm.write_config(tmp_path, dataset, base, mimi, model=model))


def test_a_voice_keeps_its_kind_of_codec_and_a_base_needs_its_files(tmp_path, dataset, base, mimi):
    orpheus = llm.write_base(tmp_path / "orpheus", llm.llama3_tokenizer([f"<custom_token_{n}>" for n in range(11)]))
    with pytest.raises(UserError, match=r"uses 7 codebook\(s\) of size 4096.* give 3 of size 16"):
        recipe_of(llm.write_config(tmp_path, dataset, orpheus, mimi))
    with pytest.raises(UserError, match=r"model.codec: .* of the type llama\. A codec is one of mimi"):
        recipe_of(llm.write_config(tmp_path, dataset, base, base))
    with pytest.raises(UserError, match="has no audio tokens"):
        dstts.load(base)
    bare = shutil.copytree(base, tmp_path / "bare", ignore=shutil.ignore_patterns("tokenizer*"))
    with pytest.raises(UserError, match="has no tokenizer"):
        recipe_of(llm.write_config(tmp_path, dataset, bare, mimi))


def test_new_tokens_get_new_embeddings_and_the_old_ones_stay(tmp_path, dataset, base, mimi):
    weights = first_weights(llm.write_config(tmp_path, dataset, base, mimi))
    before = load_file(base / "model.safetensors")
    for name, old in before.items():
        if len(old) != 270:
            assert torch.equal(weights[name], old) and weights[name].dtype == torch.bfloat16
            continue
        kept, new = weights[name].split([260, 50])
        assert torch.equal(kept, old[:260]) and not torch.equal(new[:10], old[260:])
        assert 0.8 < new.std() / kept.std() < 1.2 and torch.equal(weights[name][260:], new)


def test_embedding_matrices_that_differ_stay_apart_although_the_config_ties_them(tmp_path, dataset, base, mimi):
    """Test the state in which peft leaves a model after training its embeddings, as Orpheus's script does."""
    weights = first_weights(
        llm.write_config(tmp_path, dataset, edited(base, tmp_path / "base", tie_word_embeddings=True), mimi)
    )
    assert torch.equal(weights["lm_head.weight"][:260], load_file(base / "model.safetensors")["lm_head.weight"][:260])


def test_files_with_other_names_than_the_modules_are_read_as_transformers_reads_them(tmp_path):
    folder = llm.write_base(tmp_path / "gpt2", kind="gpt2")
    stored = {name.removeprefix("transformer."): each for name, each in load_file(folder / "model.safetensors").items()}
    save_file(stored, folder / "model.safetensors")
    torch.testing.assert_close(
        BASES.read(str(folder)).weights, dict(AutoModelForCausalLM.from_pretrained(folder).named_parameters())
    )
    del stored["ln_f.bias"]
    save_file(stored, folder / "model.safetensors")
    with pytest.raises(UserError, match=r"lack transformer\.ln_f\.bias"):
        BASES.read(str(folder))


def test_a_text_or_a_name_never_becomes_one_of_the_models_own_tokens(tmp_path, dataset, base, mimi):
    data = shutil.copytree(dataset, tmp_path / "data")
    lines = (data / "metadata.csv").read_text().splitlines()
    lines[1:4] = [
        'wavs/0.wav|"one <|code_3|> two"|ann',
        "wavs/1.wav|one|<s>",
        "wavs/2.wav|{speaker} <laugh> {speech}|ann",
    ]
    (data / "metadata.csv").write_text("\n".join(lines))
    path = llm.write_config(tmp_path, data, base, mimi, model={"layout": {"text": "written"}})
    read = read_data(resolve_config(path), None)[1]
    rejected = read.rejected
    assert "{speaker} <laugh> {speech}" in [clip.text for clip in read.clips]
    assert [row.reason.split()[-1] for row in rejected] == ["<|code_3|>.", "<s>."]


@pytest.mark.parametrize("write", [llm.write_mimi, llm.write_dac, llm.write_snac, llm.write_xcodec2])
def test_a_codecs_frames_are_as_its_geometry_says(tmp_path, write):
    name = str(write(tmp_path / "codec"))
    geometry = codec_geometry(name, codebooks=2)
    codec = open_codec(name, geometry)
    for samples in (4 * geometry.hop, 4 * geometry.hop + 1, 5 * geometry.hop - 1):
        with torch.no_grad():
            codes = codec.encode(torch.randn(samples))
            assert geometry.max_frames(samples) - 1 <= len(codes) <= geometry.max_frames(samples)
            assert codes.shape[1] == geometry.codebooks and len(codec.decode(codes)) == pytest.approx(
                len(codes) * geometry.hop, abs=16
            )


@pytest.mark.parametrize("write", [llm.write_mimi, llm.write_dac, llm.write_snac])
def test_a_clip_in_a_padded_batch_gets_the_codes_that_it_gets_alone(tmp_path, write):
    name = str(write(tmp_path / "codec"))
    codec = open_codec(name, codec_geometry(name, codebooks=3))
    hop = codec.geometry.hop
    torch.manual_seed(0)
    lengths = [5 * hop + 7, 4 * hop, 3 * hop + 1, 2 * hop + hop // 3, 2 * hop - 1]
    audio = torch.randn(len(lengths) + 1, max(lengths))
    audio *= torch.arange(max(lengths)) < torch.tensor([*lengths, 0])[:, None]
    latents = []  # These are more sensitive than the codes of so small a codec.
    downsamplers = (layer for key, layer in codec.network.named_modules() if key.endswith("downsample"))
    encoder = next(downsamplers, codec.network.encoder)
    encoder.register_forward_hook(lambda layer, inputs, output: latents.extend(output))
    with torch.no_grad():
        alone = [codec.encode(audio[row, :length]) for row, length in enumerate(lengths)]
        together = codec.encode_padded(audio, lengths)
    assert [codes.tolist() for codes in together] == [codes.tolist() for codes in alone]
    for expected, padded in zip(latents[: len(lengths)], latents[len(lengths) :], strict=False):
        torch.testing.assert_close(padded[:, : expected.shape[1]], expected, rtol=0, atol=1e-4 * expected.abs().max())


def test_snac_decodes_the_levels_that_it_has_encoded(tmp_path, monkeypatch):
    name = str(llm.write_snac(tmp_path / "snac"))
    codec = open_codec(name, codec_geometry(name, 8))
    audio = torch.randn(8192)
    ours = codec.decode(codec.encode(audio), seed=5)
    assert not torch.allclose(ours, codec.decode(codec.encode(audio), seed=6))
    blocks = itertools.count(2)
    monkeypatch.setattr(torch, "randn", lambda shape, **options: snac_noise(5, next(blocks), shape[2]))
    torch.testing.assert_close(ours, codec.network(audio[None, None])[0].flatten())


@torch.no_grad()
@pytest.mark.parametrize("write", [llm.write_mimi, llm.write_dac, llm.write_snac])
def test_a_codecs_chunks_join_up_to_the_whole(tmp_path, write):
    name = str(write(tmp_path / "codec"))
    geometry = codec_geometry(name, codebooks=2)
    codec = open_codec(name, geometry).double()
    for weight in codec.parameters():  # Small weights would hide the influence of distant frames.
        weight.normal_(std=weight[0].numel() ** -0.5)
    codes = torch.randint(geometry.codebook_size, (50, geometry.codebooks))
    audio = torch.zeros(0)
    for frames in range(1, 50, 3):
        if new := codec.final_samples(frames) - len(audio):
            audio = torch.cat([audio, codec.decode(codes[:frames], len(audio))[:new]])
    assert len(audio) > 30 * geometry.output_hop
    audio = torch.cat([audio, codec.decode(codes, len(audio))])
    whole = codec.decode(codes)
    # transformers computes Mimi's rotary embeddings in fp32.
    torch.testing.assert_close(audio, whole, atol=1e-7 * whole.abs().max(), rtol=0)


@torch.no_grad()
@pytest.mark.parametrize("write", [llm.write_mimi, llm.write_dac, llm.write_snac])
def test_fast_convolutions_do_not_change_a_codecs_audio(tmp_path, write):
    name = str(write(tmp_path / "codec"))
    codec = open_codec(name, codec_geometry(name, codebooks=2))
    codes = torch.randint(16, (9, codec.geometry.codebooks))
    expected = codec.decode(codes)
    use_fast_convolutions(codec.network.decoder)
    assert any(isinstance(layer, ConvTranspose1d) for layer in codec.modules())
    torch.testing.assert_close(codec.decode(codes), expected, atol=1e-5 * expected.abs().max(), rtol=0)


def test_init_tells_the_family_and_writes_a_config_that_plans(tmp_path, dataset, base, mimi):
    assert family_of(str(base)) == "llm" and family_of(str(mimi)) is None
    write_first_config(
        None, InitOptions(str(base), [dataset], "en", tmp_path / "run"), tmp_path / "run.yaml", lora=True
    )
    model = resolve_config(tmp_path / "run.yaml").model
    assert (model["codec"], model["lora"]["rank"]) == ("kyutai/mimi", 16)
    assert make_plan(tmp_path / "run.yaml", [f"model.codec={mimi}"], Hardware(2, 24, 100, 12, True)).recommended


@pytest.mark.parametrize("keys", [{"kind": "gemma2", "head_dim": 8}, {"kind": "mixtral", "intermediate_size": 32}])
def test_an_architecture_that_cannot_be_packed_is_planned_too(tmp_path, dataset, mimi, keys):
    path = llm.write_config(tmp_path, dataset, llm.write_base(tmp_path / "base", **keys), mimi)
    assert make_plan(path, [], Hardware(2, 24, 100, 12, True)).phases[0].compute_seconds > 0
