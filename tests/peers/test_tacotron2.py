"""Compare Tacotron2 with Coqui's, at full size with random weights.

Importing Coqui is slow, so one process runs all of its jobs.
"""

import json
import math
import shutil

import pytest
import torch

from dstts.audio.files import AudioFile
from dstts.families.renaming import upstream_name
from dstts.families.tacotron.bases import ModelMetadata
from dstts.families.tacotron.batches import Batch, Example
from dstts.families.tacotron.text import Inventory, clean, phonemize
from dstts.families.tacotron2 import recipe
from dstts.families.tacotron2.config import COARSE_LOSS_WEIGHTS, LOSS_WEIGHTS
from dstts.families.tacotron2.convert import BASES, CLEANERS, NAMES, to_coqui
from dstts.families.tacotron2.networks import Tacotron2
from dstts.storage.export import Model
from dstts.storage.tensors import load_tensors
from tests.support.tacotrons import mean_losses

pytestmark = pytest.mark.peers

CLIPS = {"LJ001-0002": "in being comparatively modern.", "LJ001-0008": "has never been surpassed."}
MODELS = {
    "recipe": {
        "audio_keys": {"trim_db": 60, "signal_norm": False, "mel_fmax": 8000, "spec_gain": 1, "log_func": "np.log"},
        "keys": {"r": 6, "double_decoder_consistency": True, "text_cleaner": "phoneme_cleaners", "use_phonemes": True}
        | {"phonemizer": "gruut", "phoneme_language": "en-us"},
        "reduction": 4,
    },
    "statistics": {
        "audio_keys": {"stats_path": "scale_stats.npy", "preemphasis": 0.97, "trim_db": 20, "do_sound_norm": True},
        "keys": {"r": 7, "double_decoder_consistency": True, "ddc_r": 7, "prenet_type": "bn", "seq_len_norm": True}
        | {"text_cleaner": "english_cleaners", "add_blank": True, "enable_eos_bos_chars": True},
        "reduction": 3,
    },
    "plain": {
        "audio_keys": {"do_trim_silence": False, "do_rms_norm": True, "db_level": -27, "mel_fmin": 50},
        "keys": {"r": 5, "attention_norm": "softmax", "separate_stopnet": False, "stopnet_pos_weight": 15},
        "reduction": 5,
    },
}
LOSSES = {
    **{
        f"{stage}{ours}": f"{stage}{theirs}_loss"
        for stage in ("decoder", "postnet")
        for ours, theirs in {"": "", "_change": "_diff_spec", "_ssim": "_ssim"}.items()
    },
    **{
        "stop": "stopnet_loss",
        "guidance": "ga_loss",
        "coarse": "decoder_coarse_loss",
        "consistency": "decoder_ddc_loss",
    },
}
# Texts that Coqui reads correctly. Only two of its cleaners spell out numbers and abbreviations.
PLAIN = 'Well-known IRISH cases; all (in "cash") are: [gone]'
NUMBERS = [
    "Dr. Smith & Mrs. Jones paid $12.50; then £1 and $0.01",
    "On the 21st, 103rd of 1905, 1800, 2007, 2015: -5 or 3.5",
    "1,234,567 cases, 1000005 or 101",
]
CLEANED = [(cleaner, PLAIN) for cleaner in CLEANERS]
CLEANED += [(cleaner, text) for cleaner in ("english_cleaners", "phoneme_cleaners") for text in NUMBERS]
CLEANED += [("english_cleaners", "At 9:05 pm")]
SAID = {"en-us": ['"Hello, world!" he said... Is it 6 or five?'], "ru": ["Съешь ещё этих мягких булок, да выпей чаю!"]}
PHONEMIZED = [(name, language, text) for name in ("gruut", "espeak") for language in SAID for text in SAID[language]]


def narrow_model():
    torch.manual_seed(0)
    scale = {"span": None, "mean": [-50] * 80, "deviation": [15] * 80}
    settings = BASES.settings({"preset": "tiny", "reduction": 4, "text": {"cleaner": "basic"}, "scale": scale})
    inventory = Inventory(symbols=(*Inventory().symbols, *" .дор"), speakers=("ann", "bo"))
    facts = ModelMetadata(inventory=inventory, languages=["ru"], voices=["ann"], longest_sentence=9)
    return Model(facts.export_config(settings) | {"step": 1}, Tacotron2(settings, inventory).state_dict())


@pytest.fixture(scope="module")
def theirs(tmp_path_factory, coqui, test_data):
    root = tmp_path_factory.mktemp("tacotron2")
    clips = [(text, str(test_data / f"ljspeech32/wavs/{name}.flac")) for name, text in CLIPS.items()]
    jobs = [{"do": "measure", "folder": name, "clips": clips, **model} for name, model in MODELS.items()]
    phonemized = [each for each in PHONEMIZED if each[0] == "gruut" or shutil.which("espeak-ng")]
    jobs.append({"do": "spell", "folder": "spelt", "cleaned": CLEANED, "phonemized": phonemized})
    jobs.append({"do": "speak", "folder": "narrow", "text": "Род дор.", "speaker": "bo"})
    for job in jobs:
        (root / job["folder"]).mkdir()
        job["folder"] = str(root / job["folder"])
    to_coqui(narrow_model()).write(root / "narrow")
    (root / "jobs.json").write_text(json.dumps(jobs))
    coqui("tacotron2.py", root / "jobs.json")
    return lambda name: (root / name, torch.load(root / f"{name}.pt"))


def assert_close(ours, theirs):
    assert ours.shape == theirs.shape
    assert (ours - theirs).abs().max() <= 1e-4 * theirs.abs().max()


@pytest.mark.parametrize("name", MODELS)
def test_tokens_mels_outputs_losses_and_gradients_agree(theirs, test_data, name):
    folder, found = theirs(name)
    model = BASES.view(BASES.open(str(folder)))
    settings = model.settings.model_copy(update={"dropout": 0})
    inventory = model.facts.inventory
    for (clip, text), tokens, mel in zip(CLIPS.items(), found["tokens"], found["mels"], strict=True):
        assert inventory.tokens(settings.text.spell(text, "en"), settings.text) == tokens.tolist()
        audio = AudioFile.open(test_data / f"ljspeech32/wavs/{clip}.flac").read(22050)
        assert_close(settings.scale.write(settings.mel.levels(settings.audio.apply(audio, settings.mel))), mel)

    load_tensors(network := Tacotron2(settings, inventory), model.weights, name)
    with torch.no_grad():
        assert_close(
            network.eval().speak(found["tokens"][0].long(), 0, settings.reduction, 8, None)[0], found["spoken"]
        )
    cut = [tokens[: min(map(len, found["tokens"]))] for tokens in found["tokens"]]
    for case, texts, mels in (("alone", found["tokens"][:1], found["mels"][:1]), ("batch", cut, found["cut_mels"])):
        batch = Batch.of([Example(*pair, 0) for pair in zip(texts, mels, strict=True)], settings, settings.reduction)
        predicted = network.train(case == "batch")(batch)
        expected = found[case]
        outputs = {
            "decoder_outputs": predicted.fine.mels,
            "model_outputs": predicted.refined,
            "alignments": predicted.fine.attention,
        }
        for key, output in (outputs | {"stop_tokens": predicted.stops}).items():
            assert_close(output, expected["outputs"][key])

        losses = mean_losses(recipe, settings, lambda batch, predicted=predicted: predicted, batch)
        total = sum(loss * (LOSS_WEIGHTS | COARSE_LOSS_WEIGHTS)[key] for key, loss in losses.items())
        ours = {LOSSES[key]: loss.item() for key, loss in losses.items()} | {"loss": total.item()}
        assert ours == pytest.approx({key: each for key, each in expected["losses"].items() if "loss" in key}, rel=1e-4)
        network.zero_grad()
        total.backward()
        norms = {
            upstream_name(key, NAMES): each.grad.norm()
            for key, each in network.named_parameters()
            if each.grad is not None
        }
        torch.testing.assert_close(norms, expected["gradients"], rtol=1e-3, atol=1e-5 * max(norms.values()).item())


def test_coqui_speaks_a_narrow_export_as_we_do(theirs):
    model = BASES.view(narrow_model())
    (_, found) = theirs("narrow")
    tokens = torch.tensor(model.facts.inventory.tokens("род дор.", model.settings.text))
    mel, _ = model.network().speak(tokens, 1, 4, 8, None)
    assert_close(mel, found["mel"])
    assert_close(model.settings.scale.read(mel) * 20 / math.log(10), found["level"])
    assert found["samples"] > 1000


def test_cleaners_and_phonemizers_agree(theirs):
    _, found = theirs("spelt")
    assert [clean(text, CLEANERS[cleaner]) for cleaner, text in CLEANED] == found["cleaned"]
    ours = [phonemize(text, language, name) for name, language, text in PHONEMIZED]
    assert ours[: len(found["phonemized"])] == found["phonemized"]
