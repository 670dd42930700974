"""Test tiny models with the real token layouts of Orpheus, Llasa and NeuTTS against the ids of their own scripts."""

import json
from typing import NamedTuple

import pytest
import soundfile
import torch
import transformers

import dstts
from dstts.api.plain_loop import uncached_feature
from dstts.api.testing import recipe_of, releasing_zero3
from dstts.errors import UserError
from dstts.families.llm import speak
from dstts.run.data import read_data
from dstts.text.phonemes import punctuated_ipa
from dstts.tools.export import export_run
from dstts.trainer.sampler import draw
from tests.support import llm
from tests.support.results import values
from tests.support.xtts import train

pytestmark = pytest.mark.filterwarnings("ignore:the model did not stop")
WRITERS = {
    "orpheus": (llm.write_orpheus, llm.write_snac),
    "llasa": (llm.write_llasa, llm.write_xcodec2),
    "neutts": (llm.write_neutts, lambda folder: llm.write_xcodec2(folder, "NeuCodec")),
}


def phonemizers(text, language="en-us"):
    import espeakng_loader
    from phonemizer.backend import EspeakBackend
    from phonemizer.backend.espeak.wrapper import EspeakWrapper

    EspeakWrapper.set_library(espeakng_loader.get_library_path())
    EspeakWrapper.set_data_path(espeakng_loader.get_data_path())
    backend = EspeakBackend(language, preserve_punctuation=True, with_stress=True, language_switch="remove-flags")
    return " ".join(backend.phonemize([text])[0].split())


def orpheus_sequence(tokenizer, codec, clip):
    from snac import SNAC

    coarse, middle, fine = (
        each[0] for each in SNAC.from_pretrained(str(codec)).encode(clip.audio.read(24_000)[None, None])
    )
    frames = [
        [coarse[i], middle[2 * i], fine[4 * i], fine[4 * i + 1], middle[2 * i + 1], fine[4 * i + 2], fine[4 * i + 3]]
        for i in range(len(coarse))
        if i == 0 or coarse[i] != coarse[i - 1]
    ]
    speech = [128266 + 4096 * slot + int(code) for frame in frames for slot, code in enumerate(frame)]
    text = tokenizer.encode(f"{clip.speaker}: {clip.text}", add_special_tokens=False)
    return [128259, 128000, *text, 128009, 128260, 128261, 128257, *speech, 128258, 128262], 1


def single_codes(codec, clip):
    extractor = transformers.AutoFeatureExtractor.from_pretrained(codec)
    inputs = extractor(audio=clip.audio.read(16_000), sampling_rate=16_000, return_tensors="pt")
    return transformers.AutoModel.from_pretrained(codec).encode(**inputs).audio_codes.flatten().tolist()


def llasa_sequence(tokenizer, codec, clip):
    question = f"Convert the text to speech:<|TEXT_UNDERSTANDING_START|>{clip.text}<|TEXT_UNDERSTANDING_END|>"
    turns = [{"role": "user", "content": question}, {"role": "assistant", "content": "<|SPEECH_GENERATION_START|>"}]
    *prompt, end_of_turn = tokenizer.apply_chat_template(turns, date_string="26 Jul 2024")["input_ids"]
    assert (prompt[0], prompt[-1], end_of_turn) == (128000, 128260, 128009)
    return [*prompt, *(128264 + code for code in single_codes(codec, clip)), 128261, 128009], len(prompt) - 1


def neutts_sequence(tokenizer, codec, clip):
    before = tokenizer.encode("user: Convert the text to speech:")
    after = tokenizer.encode("\nassistant:")
    prompt = [*before, 151666, *tokenizer.encode(phonemizers(clip.text)), 151667, *after, 151669]
    return [*prompt, *(151671 + code for code in single_codes(codec, clip)), 151670], len(prompt) - 1


class Case(NamedTuple):
    name: str
    base: object
    codec: object
    config: object


@pytest.fixture(
    scope="module", params=["orpheus", *(pytest.param(n, marks=pytest.mark.slow) for n in ("llasa", "neutts"))]
)
def case(request, tmp_path_factory, dataset):
    folder = tmp_path_factory.mktemp(request.param)
    (write_base, write_codec) = WRITERS[request.param]
    base = write_base(folder / "base")
    codec = write_codec(folder / "codec")
    keys = {"deepspeed": releasing_zero3(folder), "phases": [{"name": "train", "steps": 2, "lr": 0.01}]}
    return Case(request.param, base, codec, llm.write_config(folder, dataset, base, codec, **keys))


def published_sequence(case, clip):
    """Return the token ids that the model's own script makes of a clip, and the position of the first target."""
    make = {"orpheus": orpheus_sequence, "llasa": llasa_sequence, "neutts": neutts_sequence}[case.name]
    with torch.no_grad():
        return make(transformers.AutoTokenizer.from_pretrained(case.base), case.codec, clip)


def test_a_sequence_has_the_ids_and_the_targets_of_the_published_script(case):
    config, recipe, _ = recipe_of(case.config)
    (phase,) = recipe.phases
    (draws, shared) = draw([1], 0, 1)
    plan = phase.plan(
        draws,
        shared,
        {"codes": uncached_feature(phase.features["codes"], {"codec": recipe.components["codec"].build()})},
    )
    rows = plan.load(draws)
    (ids, first_target) = published_sequence(case, read_data(config, None)[1].clips[1])

    assert len(set(ids[-30:])) > 10, "the codec says too little"
    assert rows.tokens[0].tolist() == ids[:-1]
    assert rows.targets.tolist() == ids[first_target:] and plan.counts == {"targets": len(ids) - first_target}
    assert rows.target_positions.tolist() == list(range(first_target - 1, len(ids) - 1))


def test_it_trains_exports_and_speaks(tmp_path, case, dataset, monkeypatch):
    train(case.config, f"run_dir={tmp_path / 'run'}", ranks=2)
    assert all(10 < line["tokens"] < 15 for line in values(tmp_path / "run", "loss"))
    export_run(tmp_path / "run", tmp_path / "voice", format="transformers", include_recordings=case.name != "orpheus")
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "voice")
    rows = {"orpheus": 156_940, "llasa": 193_800, "neutts": 217_652}[case.name]
    assert len(transformers.AutoTokenizer.from_pretrained(tmp_path / "voice")) == len(model.lm_head.weight) == rows

    prompts = []
    prompt_of = speak.LlmSpeaker._prompt
    monkeypatch.setattr(speak.LlmSpeaker, "_prompt", lambda *given: prompts.append(prompt_of(*given)) or prompts[-1])
    voice = dstts.load(tmp_path / "voice")
    speech = voice.speak("a", voice="bo")
    assert speech.sample_rate == (16_000 if case.name == "llasa" else 24_000)
    assert len(speech.audio) / speech.sample_rate == pytest.approx(2.1, abs=0.1), "a runaway is cut off"
    reference = tmp_path / "reference.wav"
    soundfile.write(reference, *soundfile.read(dataset / "wavs/0.wav"))
    if case.name == "orpheus":
        assert prompts[0][-4:] == [128009, 128260, 128261, 128257] and "tara" in voice.voices
        assert (voice.speak("a", voice="bo").audio == speech.audio).all()
        with pytest.raises(UserError, match="imitates nobody"):
            voice.speak("a", voice=reference)
        return
    reference.with_suffix(".txt").write_text("One, two.\r\n", encoding="utf-8-sig")
    voice.speak("a", voice=reference)
    clip = dstts.api.Clip("", dstts.api.AudioFile.open(reference), "One, two. a", "", "en", reference, 0)
    ids, _ = published_sequence(case, clip)
    assert prompts[1] == ids[: -2 if case.name == "llasa" else -1]


@pytest.mark.slow
def test_a_run_scores_the_base_through_the_runs_own_codec_and_clones_from_the_datasets_texts(tmp_path, dataset):
    base = llm.write_llasa(tmp_path / "base")
    codec = llm.write_xcodec2(tmp_path / "codec")
    evaluate = {"speak": True, "clips": 1, "speaker_model": "none", "naturalness": False}
    keys = {"evaluate": evaluate, "phases": [{"name": "train", "steps": 1}]}
    output = train(llm.write_config(tmp_path, dataset, base, codec, **keys)).output
    assert "base: runaways" in output and "step 1: runaways" in output and "Whisper" not in output


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ('"Well," she said (twice)... it costs $3.50, doesn\'t it?', "en-us"),
        ("Dr. Smith—a well-known man; 1,000 cats: no!", "en-us"),
        ("¿Qué hora es? ¡Ya!", "es"),
    ],
)
def test_the_phonemes_are_phonemizers(text, language):
    assert punctuated_ipa(text, language) == phonemizers(text, language)


@pytest.mark.parametrize(
    ("architecture", "billions"), [(llm.ORPHEUS_3B, 3.30), pytest.param(llm.LLASA_8B, 8.57, marks=pytest.mark.slow)]
)
def test_a_plan_needs_only_the_config(tmp_path, dataset, architecture, billions):
    from dstts.tools.plan import Hardware, make_plan

    (tmp_path / "base").mkdir()
    (tmp_path / "base/config.json").write_text(json.dumps(architecture))
    path = llm.write_config(tmp_path, dataset, tmp_path / "base", None, activation_checkpointing=True)
    path.write_text(path.read_text().replace("codec: None", ""))

    def zero3(gpus, *overrides):
        return make_plan(path, overrides, Hardware(gpus, 80, 100, 12, True)).phases[0].memory["zero3"].at_rest / 1e9

    assert zero3(1) - zero3(2) == pytest.approx(1.1 * 18 * billions / 2, rel=0.01)
    assert zero3(1, "model.lora.rank=16") == pytest.approx(1.6 + 1.1 * 2 * billions, rel=0.08)
    _, write_codec = WRITERS["orpheus" if architecture is llm.ORPHEUS_3B else "llasa"]  # The codec is checked first.
    refusal = train(path, f"model.codec={write_codec(tmp_path / 'codec')}", check=False)
    assert "lacks its weights" in refusal.errors()[0] and not (tmp_path / "run").exists()
