import json

import pytest

from dstts.errors import UserError
from dstts.trainer.engine import ds_config


def written(tmp_path, content):
    (tmp_path / "ds.json").write_text(json.dumps(content))
    return ds_config.locate(str(tmp_path / "ds.json"))


@pytest.mark.parametrize("stage", [1, 2, 3])
@pytest.mark.parametrize("offload", ["", "_offload"])
def test_the_shipped_configs_are_what_their_names_say(stage, offload):
    zero = ds_config.read(ds_config.locate(f"zero{stage}{offload}"))["zero_optimization"]
    assert (zero["stage"], "offload_optimizer" in zero) == (stage, bool(offload))


def test_a_file_written_for_transformers_works(tmp_path):
    content = {
        "bf16": {"enabled": "auto"},
        "fp16": {"enabled": "auto", "loss_scale": 0},
        "train_batch_size": "auto",
        "zero_optimization": {"stage": 3, "reduce_bucket_size": "auto", "overlap_comm": False},
    }
    assert ds_config.read(written(tmp_path, content)) == {"zero_optimization": {"stage": 3, "overlap_comm": False}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"zero_optimization": {"stage": 2}, "gradient_clipping": 1}, "use a phase's clip_norm instead"),
        ({"zero_optimization": {"stage": 0}}, "stage to 1, 2 or 3"),
        ([], "must hold a JSON object"),
    ],
)
def test_a_file_that_would_change_the_result_is_refused(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        ds_config.read(written(tmp_path, content))
