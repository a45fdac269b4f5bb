import pytest
from harness import TINY_ROBERTA
from training import PROGRAMS, assert_steps_as_in_pytorch, tiny_with_predictor


@pytest.mark.parametrize("name", ["tiny", "tiny-roberta"])
def test_twenty_steps_agree_with_pytorch(name, tmp_path):
    model = tiny_with_predictor(tmp_path / "model") if name == "tiny" else TINY_ROBERTA
    arguments = "pretrain", PROGRAMS, "--model", model, "-o", tmp_path / "out"
    assert not assert_steps_as_in_pytorch(name, arguments, tmp_path / "out/model.safetensors")
