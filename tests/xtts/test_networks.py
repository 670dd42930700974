import csv
import json

import numpy as np
import pytest
import soundfile
import torch
import transformers

from dstts.api.testing import recipe_of
from dstts.audio.files import resample
from dstts.families.xtts.config import PRESETS, Decoding, Settings
from dstts.families.xtts.decoder import GptDecoder
from dstts.families.xtts.losses import crop_latents
from dstts.families.xtts.networks import BUILDERS, PREFIXES
from dstts.families.xtts.networks.codec import Codebook
from dstts.families.xtts.networks.conditioning import PaddingFold
from dstts.families.xtts.networks.gpt import Gpt
from dstts.families.xtts.networks.sequences import GptSequences, code_segment, text_segment
from dstts.families.xtts.networks.vocoder import FourierVocoder
from dstts.nn.packed_attention import Packing
from dstts.nn.sampling import choose_code
from dstts.storage.tensors import named_tensors
from dstts.trainer.sampler import draw
from tests.support import xtts
from tests.support.decoding import generate

TINY = Settings.model_validate(PRESETS["tiny"])


def full_size(name):
    with torch.device("meta"):
        return BUILDERS[name](Settings())


def test_the_full_size_has_xtts_v2s_parameter_counts():
    counts = {name: sum(parameter.numel() for parameter in full_size(name).parameters()) for name in BUILDERS}
    assert counts == {"codec": 51_567_184, "gpt": 441_018_563, "vocoder": 17_827_808, "speaker_encoder": 8_028_492}


def test_the_full_size_has_xtts_v2s_names_shapes_and_types(test_data):
    published = {}
    for file, prefix in (("xtts_v2_tensors.tsv", ""), ("dvae_tensors.tsv", "dvae.")):
        for row in csv.DictReader((test_data / "xtts" / file).read_text().splitlines(), delimiter="\t"):
            if row["kind"] in ("parameter", "buffer") and row["name"] != "mel_stats":
                published[prefix + row["name"]] = (json.loads(row["shape"]), f"torch.{row['dtype']}", row["kind"])
    ours = {
        f"{prefix}.{inner}": (list(t.shape), str(t.dtype), "parameter" if t.requires_grad else "buffer")
        for name, prefix in PREFIXES.items()
        for inner, t in named_tensors(full_size(name)).items()
    }
    assert ours == published


def test_a_crop_of_the_latents_lines_up_with_its_audio_at_xtts_v2s_rates(tmp_path):
    """Make both the audio and the latents a ramp of the time, and check that their crops cover the same times."""
    seconds = 11
    rate = 22050
    (tmp_path / "wavs").mkdir()
    for name in "ab":
        soundfile.write(tmp_path / f"wavs/{name}.wav", np.arange(seconds * rate) / rate / seconds, rate, "FLOAT")
    (tmp_path / "metadata.csv").write_text("a|one\nb|two\n")
    path = xtts.write_config(tmp_path, tmp_path, phases=[{"name": "pretrain"}])
    config, recipe, _ = recipe_of(path, "model={preset: xtts-v2}")
    settings = Settings.model_validate(config.model)
    codes = -(-seconds * rate // 1024)

    draws, shared = draw([0] * 40, seed=0, step=1)
    features = {"codes": lambda clip: torch.zeros(codes, dtype=torch.int), "tokens": lambda clip: torch.tensor([5])}
    batch = recipe.phases[0].plan(draws, shared, features).load(draws)
    middles = (torch.arange(codes + 4) + 0.5) * 1024 / rate
    frames = crop_latents(middles.repeat(len(draws))[:, None], batch.sequences.codes.lengths, batch.crops, settings)

    gain = resample(torch.ones(rate), rate, 24000)[1000:-1000].mean()
    heard = batch.crops.audio.unflatten(1, (-1, 256)).mean(dim=2) * seconds / gain
    inside = (heard > 0.05) & (heard < seconds - 0.05)  # Interpolation and resampling bend a ramp's very ends.
    assert max(batch.crops.starts) * 256 > 9 * 24000
    assert (frames[:, 0] - heard).abs()[inside].max() < 0.1 * 256 / 24000


@torch.no_grad()
def test_the_fourier_vocoder_centres_each_frames_sound_on_that_frame():
    vocoder = FourierVocoder(TINY)
    bins = 2 * 160 + 1
    click = torch.cat([torch.zeros(bins), torch.pi * torch.arange(bins)])  # in the middle of its piece
    vocoder.head.register_forward_hook(lambda *_: torch.stack([click - 99 * (frame != 3) for frame in range(6)])[None])
    audio = vocoder(torch.zeros(1, 64, 6), torch.zeros(1, 16))
    assert (audio.shape, audio.argmax()) == ((1, 6 * 160), 3.5 * 160)


def rows(texts, codes):
    texts = [text_segment(tokens, 1, 0, with_stop=True) for tokens in texts]
    return GptSequences.pack(TINY.gpt.perceiver_latents, texts, [code_segment(each, each, 64, 65) for each in codes])


def test_a_sequence_is_laid_out_as_xtts_expects():
    packed = GptSequences.pack(2, [text_segment([7, 8], 261, 0, with_stop=False)], [code_segment([5], [5], 1024, 1025)])
    assert (packed.text.inputs.tolist(), packed.text.targets.tolist()) == ([261, 7, 8], [7, 8, 0])
    assert packed.codes.inputs.tolist() == [1024, 5, 1025, 1025, 1025]
    assert packed.codes.targets.tolist() == [5, 1025, 1025, 1025, 1025]
    assert (packed.text.positions.tolist(), packed.codes.positions.tolist()) == ([0, 1, 2], [0, 1, 2, 3, 4])
    assert packed.codes.indices.tolist() == [5, 6, 7, 8, 9]


@torch.no_grad()
def test_the_key_value_cache_gives_the_latents_of_training():
    torch.manual_seed(0)
    gpt = Gpt(TINY).eval()
    mel = torch.randn(1, 64, 30)
    stop = torch.arange(gpt.stop_code + 1) == gpt.stop_code
    eagerness = iter([-99] * 8 + [99] * 2)
    gpt.mel_head.register_forward_hook(lambda _, __, logits: logits + stop * next(eagerness))
    decoder = GptDecoder(gpt)
    (generated,) = generate(decoder, Decoding(), [decoder.prompt(gpt.voice(mel)[0], [1, 9, 8, 7, 0])], [20], [0])
    assert len(generated.tokens) == 9
    assert generated.tokens[-1] == gpt.stop_code

    # Behind another row, which it must not see.
    taught = gpt(
        torch.cat([torch.randn(1, 64, 30), mel]), rows([[4, 5], [9, 8, 7]], [[1, 2, 3], generated.tokens[:-1]])
    )
    torch.testing.assert_close(taught.latents[7:][: len(generated.tokens)], generated.hidden_states, atol=1e-5, rtol=0)


def test_folding_the_silence_of_references_changes_neither_latents_nor_gradients():
    torch.manual_seed(0)
    gpt = Gpt(TINY).double()
    mels = torch.randn(3, 64, 30).double()
    torch.nn.init.normal_(gpt.conditioning_encoder.attn[0].proj_out.weight)
    mels[0, :, 20:] = mels[0, :, 5:8] = mels[2] = -1  # A pause inside a clip is not folded.
    folding = PaddingFold.of([21, 30, 1], frames=30)
    assert len(folding.distinct) == 21 + 30 + 1

    results = [gpt.voice(mels, each) for each in (None, folding)]
    weights = list(gpt.conditioning_encoder.parameters())
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(result.sin().sum(), weights) for result in results))


def test_the_bucketed_attention_of_gpus_agrees_with_the_cpus():
    packing = Packing.of([7, 1, 9, 4, 3])
    qkv = torch.randn(24, 3, 2, 8, requires_grad=True)
    assert packing.buckets == ((9, 7), (4, 3), (1,))
    results = [attend(qkv) for attend in (packing.row_by_row, packing.bucketed)]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(result.square().sum(), qkv) for result in results))


@pytest.mark.parametrize(
    ("decoding", "earlier", "possible"),
    [
        ({"temperature": 0}, [], {0}),
        ({"temperature": 0, "repetition_penalty": 2}, [0], {1}),
        ({"temperature": 1, "top_k": 2, "top_p": 1}, [], {0, 1}),
        ({"temperature": 1, "top_p": 0.9}, [], {0, 1, 2}),
    ],
)
def test_decoding_settings_limit_the_choice(decoding, earlier, possible):
    logits = torch.tensor([0.4, 0.3, 0.25, 0.05]).log() + 5
    generator = torch.Generator().manual_seed(0)
    assert {choose_code(logits, earlier, Decoding(**decoding), generator) for _ in range(200)} == possible


def test_the_choice_is_that_of_transformers_processors_which_coqui_uses():
    torch.manual_seed(0)
    decoding = Decoding()
    ours = torch.Generator().manual_seed(1)
    theirs = torch.Generator().manual_seed(1)
    processors = transformers.LogitsProcessorList(
        [
            transformers.RepetitionPenaltyLogitsProcessor(decoding.repetition_penalty),
            transformers.TemperatureLogitsWarper(decoding.temperature),
            transformers.TopKLogitsWarper(decoding.top_k),
            transformers.TopPLogitsWarper(decoding.top_p),
        ]
    )
    for logits, earlier in zip(torch.randn(200, 1, 1026) - 2, torch.randint(1026, (200, 1, 300)), strict=True):
        best = processors(earlier, logits)[0].topk(decoding.top_k)
        expected = best.indices[torch.multinomial(best.values.softmax(0), 1, generator=theirs)]
        assert choose_code(logits[0], earlier[0].tolist(), decoding, ours) == expected


def test_the_codebook_starts_from_the_data_follows_it_and_restarts_dead_codes():
    codebook = Codebook(width=1, codes=2)
    uses = torch.tensor([10.0, 0.0])
    sums = torch.tensor([[30.0], [0.0]])
    codebook.advance(uses, sums, torch.tensor([[1.0], [2.0]]), decay=0.5)
    assert codebook.embed.tolist() == [[1, 2]]
    for _ in range(8):
        codebook.advance(uses, sums, torch.tensor([[8.0], [9.0]]), decay=0.5)
    assert codebook.embed[0].tolist() == pytest.approx([3, 9], abs=0.01)
