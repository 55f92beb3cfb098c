"""opdock.torch under programs that know nothing of it: PyTorch's samples, and real models."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from dropin import DEVICES

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples" / "torch"


def output_of(*words):
    return subprocess.check_output([sys.executable, *words], text=True)


@pytest.mark.parametrize("device", DEVICES)
def test_pytorchs_own_samples_pass_and_opdock_runs_them(device):
    pytest.importorskip("expecttest")
    counts = json.loads(output_of(HERE / "opinfo.py", device))
    assert len(counts) == 19
    for name, count in counts.items():
        if (name, device) == ("softmax", "cuda"):
            continue
        # Most samples of these are contiguous already, have dropout or three axes, normalise
        # several axes, or are integers.
        seldom = name == "contiguous" or name.startswith("nn.")
        assert count["opdock"] > count["samples"] * (0.1 if seldom else 0.4), name


@pytest.fixture(scope="module")
def model():
    hub = pytest.importorskip("huggingface_hub")
    pytest.importorskip("transformers")
    name, needed = "distilbert/distilgpt2", ("config.json", "tokenizer.json", "model.safetensors")
    try:
        for file in needed:
            hub.hf_hub_download(name, file)
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
    return name


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("always", [[], ["--always"]], ids=["as_enabled", "always"])
def test_a_language_model_gives_the_same_greedy_tokens(model, device, always):
    printed = output_of(EXAMPLES / "generate.py", "--model", model, "--device", device, *always)
    *_, stats, verdict = printed.splitlines()
    assert "greedy tokens are the same" in verdict
    assert json.loads(stats)["topk"]["opdock"] + json.loads(stats)["topk"]["torch"] == 32
    assert not always or json.loads(stats)["attention"]["opdock"] == 2 * 32 * 6


@pytest.mark.parametrize("device", DEVICES)
def test_a_layer_of_experts_matches_plain_pytorch(device):
    assert "4 of 32 experts: within" in output_of(EXAMPLES / "experts.py", device)


@pytest.mark.parametrize("device", DEVICES)
def test_continuous_batching_matches_plain_attention(device):
    assert "8 requests, 132 new tokens" in output_of(EXAMPLES / "serving.py", device)
