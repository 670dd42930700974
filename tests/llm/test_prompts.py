"""Test tags such as <laugh> in a text, and the two prompt formats of NeuTTS."""

import shutil

import pytest
from tokenizers import Tokenizer
from transformers import AutoTokenizer

from dstts.api import UserError
from dstts.api.lm import CodecGeometry
from dstts.families.llm.bases import BASES
from dstts.families.llm.config import KNOWN
from dstts.families.llm.sequences import SequenceBuilder
from dstts.families.llm.vocabulary import build_vocabulary, stored_metadata
from dstts.run.config import resolve_config
from dstts.run.data import read_data
from tests.support import llm

TAGS = ("<whoop>", "[deep_breath_2]", "<|SAD|>")
CONTROLS = ("<s>", "</s>", "<pad>", "<|eot_id|>", "<|start_header_id|>", "<|speech_end|>")


@pytest.mark.parametrize(
    ("kind", "reading"),
    [("written", "2 {} cats {}."), ("spoken", "two {} cats {}."), ("phonemes", "tˈuː {} kˈæts {}.")],
)
def test_special_tokens_are_trained_on_as_tags_unless_they_control_the_prompt(tmp_path, dataset, mimi, kind, reading):
    special = (*CONTROLS[:-1], *TAGS)
    tokenizer = llm.tokenizer_of(
        special=special, bos="<s>", eos_token="</s>", pad_token="<pad>", chat_template=llm.CHAT
    )
    base = llm.write_base(tmp_path / "base", tokenizer)
    data = shutil.copytree(dataset, tmp_path / "data")
    texts = [f"2 {tag} cats {tag}." for tag in TAGS]
    rows = [f"wavs/{number}.wav,{text},ann" for number, text in enumerate(texts)]
    (data / "metadata.csv").write_text("\n".join(["audio_file,text,speaker_name", *rows]))
    config = resolve_config(llm.write_config(tmp_path, data, base, mimi, model={"layout": {"text": kind}}))
    assets, read, _ = read_data(config, None)

    assert sorted(clip.text for clip in read.clips) == sorted(texts)
    maker = SequenceBuilder(BASES.settings(config.model).layout, stored_metadata(assets), assets["tokenizer.json"])
    for tag, text in zip(TAGS, texts, strict=True):
        assert maker.reading(text, "en") == reading.format(tag, tag)
        assert maker.prompt(maker.reading(text, "en"), "ann").count(tokenizer.convert_tokens_to_ids(tag)) == 2
    for token in CONTROLS:
        with pytest.raises(UserError, match="as its own token"):
            maker.prompt(f"one {token}", "ann")


def test_a_neutts_that_reads_text_gets_its_own_prompt(tmp_path, monkeypatch):
    added = [*llm.NEUTTS_MARKERS, *(f"<|speech_{n}|>" for n in range(4))]
    monkeypatch.setattr(
        "dstts.families.llm.vocabulary.codec_geometry", lambda *_: CodecGeometry(16_000, 24_000, 320, 1, 4)
    )
    folders = {
        name: llm.write_base(
            tmp_path / name, llm.tokenizer_of(added=added, bos="<s>"), neuphonic={"input_format": name}
        )
        for name in ("BPE", "phonemes")
    }
    older = KNOWN["NeuTTS"].settings
    assert BASES.settings({"base": str(folders["phonemes"])}).layout == older.layout
    given = {"base": str(folders["BPE"])}
    assert BASES.settings(given, resumed=older.model_dump(mode="json") | given).layout == older.layout

    settings = BASES.settings(given)
    facts, files = build_vocabulary(settings, BASES.read(given["base"]))
    maker = SequenceBuilder(settings.layout, facts, files["tokenizer.json"])
    prompt = maker.prompt(maker.reading("\u201cIt\u2019s 2 \ufb01sh\u2026\u201d", "en"), "ann")
    expected = '<|TEXT_PROMPT_START|>"It\'s 2 fish..."<|TEXT_PROMPT_END|><|SPEECH_GENERATION_START|>'
    assert prompt == AutoTokenizer.from_pretrained(folders["BPE"]).encode(expected)
    assert Tokenizer.from_buffer(files["tokenizer.json"]).id_to_token(maker.stop_token) == "<|SPEECH_GENERATION_END|>"
    assert (settings.codec, settings.layout.clones) == ("neuphonic/neucodec", True)
