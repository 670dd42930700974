"""Write files in upstream StyleTTS2's formats, with random weights in small networks."""

import torch
import yaml

from dstts.config.schema import merge_settings
from dstts.families.styletts2.config import Settings
from dstts.families.styletts2.networks import STORED
from tests.support.seeded_networks import NARROW, original_tensors, seeded

SMALL_DECODER = {"width": 16, "text_width": 4, "channels": 32, "block_kernels": [3], "block_dilations": [[1, 3, 5]]}
SETTINGS = Settings.model_validate(NARROW | {"decoder": SMALL_DECODER})
MODEL_PARAMS = {
    **{"multispeaker": True, "dim_in": 4, "hidden_dim": 16, "max_conv_dim": 512, "n_layer": 2, "n_mels": 80},
    **{"n_token": 178, "max_dur": 10, "style_dim": 8, "dropout": 0.1},
    "decoder": {
        **{"type": "hifigan", "upsample_initial_channel": 32},
        **{"resblock_kernel_sizes": [3], "resblock_dilation_sizes": [[1, 3, 5]]},
        **{"upsample_rates": [10, 5, 3, 2], "upsample_kernel_sizes": [20, 10, 6, 4]},
    },
    "slm": {"model": "random-tiny", "sr": 16000, "hidden": 16, "nlayers": 3, "initial_channel": 4},
    "diffusion": {
        "embedding_mask_proba": 0.15,
        "transformer": {"num_layers": 2, "num_heads": 2, "head_features": 8, "multiplier": 2},
        "dist": {"sigma_data": 0.2, "estimate_sigma_data": True, "mean": -2.5, "std": 1.1},
    },
}
SIGMA_DATA = 0.37
WEIGHTS = dict(zip("mel gen slm mono s2s F0 norm dur ce sty diff".split(), range(2, 13), strict=True))  # noqa: SIM905


def states(*components):
    """Return seeded weights, grouped by the keys that an upstream checkpoint uses."""
    found = {}
    for component in components:
        for name, tensor in original_tensors(component, seeded(component, SETTINGS)).items():
            key, _, inner = name.partition(".")
            if key != "backbone":
                found.setdefault(key, {})[inner] = tensor.detach()
    return found


def prefixed(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


def write_checkpoint(path, prefix="module.", sigma_data=SIGMA_DATA):
    """Write an upstream checkpoint and its config, without the discriminators, whose only size is 160 MB."""
    networks = states(*(name for name in STORED if name != "discriminators"))
    networks["diffusion"] |= {f"diffusion.net.{name[5:]}": t for name, t in networks["diffusion"].items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save({"net": {key: prefixed(prefix, state) for key, state in networks.items()}, "epoch": 3}, path)
    params = merge_settings(MODEL_PARAMS, {"diffusion": {"dist": {"sigma_data": sigma_data}}})
    (path.parent / "config.yml").write_text(yaml.dump({"model_params": params}, default_flow_style=True))
    return path


def write_helpers(folder):
    """Write the ASR, JDC and PL-BERT files, and return the upstream config keys that name them."""
    (folder / "PLBERT").mkdir(parents=True)
    networks = states("text_aligner", "pitch_extractor", "bert")
    torch.save({"model": networks["text_aligner"]}, folder / "asr.pth")
    torch.save({"net": networks["pitch_extractor"]}, folder / "bst.t7")
    others = {"module.encoder.embeddings.position_ids": torch.arange(64), "module.mask_predictor.bias": torch.ones(3)}
    torch.save({"net": prefixed("module.encoder.", networks["bert"]) | others}, folder / "PLBERT/step_1000.t7")
    (folder / "PLBERT/step_200.t7").write_text("an earlier one")
    sizes = {"num_attention_heads": 2, "num_hidden_layers": 2, "hidden_size": 24, "dropout": 0.1}
    (folder / "PLBERT/config.yml").write_text(yaml.safe_dump({"model_params": sizes}))
    places = {"ASR_path": "asr.pth", "ASR_config": "asr.yml", "F0_path": "bst.t7", "PLBERT_dir": "PLBERT"}
    return {key: str(folder / name) for key, name in places.items()}


def write_config(folder, dataset, stages=False, **keys):
    """Write a config with every key of upstream's fine-tuning config, or with `stages` of its two-stage config."""
    folder.mkdir(parents=True, exist_ok=True)
    lines = [f"{number}.wav|ɹˈɛd {'blˈuː ' * (number % 2)}.|{number % 2}" for number in range(10)]
    (folder / "train.txt").write_text("\n".join(lines[2:]))
    (folder / "val.txt").write_text("\n".join(lines[:2]))
    (folder / "ood.txt").write_text("a/b.wav|ðə kwˈɪk bɹˈaʊn fˈɑːks|12\n")
    tree = {
        **{"log_dir": str(folder / "run"), "save_freq": 2, "log_interval": 10, "device": "cuda", "batch_size": 4},
        **{"max_len": 90, "pretrained_model": "", "second_stage_load_pretrained": True, "load_only_params": True},
        **({"epochs_1st": 7, "epochs_2nd": 4, "first_stage_path": "first_stage.pth"} if stages else {"epochs": 4}),
        "data_params": {
            **{"train_data": str(folder / "train.txt"), "val_data": str(folder / "val.txt"), "min_length": 6},
            **{"root_path": str(dataset / "wavs"), "OOD_data": str(folder / "ood.txt")},
        },
        "preprocess_params": {"sr": 24000, "spect_params": {"n_fft": 2048, "win_length": 1200, "hop_length": 300}},
        "model_params": MODEL_PARAMS,
        "loss_params": {"diff_epoch": 1, "joint_epoch": 3, **({"TMA_epoch": 2} if stages else {})}
        | prefixed("lambda_", WEIGHTS),
        "optimizer_params": {"lr": 1e-4, "bert_lr": 2e-5, "ft_lr": 3e-5},
        "slmadv_params": {"min_len": 20, "max_len": 30, "batch_percentage": 0.6, "iter": 3}
        | {"thresh": 4, "scale": 0.02, "sig": 1.4},
    }
    (folder / "config_ft.yml").write_text(yaml.safe_dump(merge_settings(tree, keys)))
    return folder / "config_ft.yml"
