"""llama.cpp's own programs run on the backend that scripts/ggml built, in scripts/release."""

import functools
import http.client
import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download

BUILD = Path(__file__).parents[2] / "build-ggml"
BACKEND = BUILD / "lib" / "libggml-opdock.so"
QUESTION = "What is the capital of France?"


@pytest.fixture(scope="module")
def llama(request):
    return request.config.getoption("llama")


@pytest.fixture(params=["cpu", "cuda", "xpu"])
def device(request):
    listing = json.loads(subprocess.check_output([BUILD / "bin" / "opdock", "list", "--json"]))
    if f"{request.param}:0" not in [each["name"] for each in listing["devices"]]:
        pytest.skip(f"no {request.param} device")
    return f"opdock-{request.param}:0"


@pytest.fixture(scope="module")
def smollm(llama, tmp_path_factory):
    @functools.cache
    def make(kind):
        path = tmp_path_factory.mktemp("gguf") / f"{kind}.gguf"
        if kind == "BF16":
            name, files = "HuggingFaceTB/SmolLM2-135M-Instruct", ["*.json", "model.safetensors"]
            words = [sys.executable, llama / "source" / "convert_hf_to_gguf.py", "--outtype=bf16"]
            words += [f"--outfile={path}", snapshot_download(name, allow_patterns=files)]
        else:
            words = [llama / "build/bin/llama-quantize", make("BF16"), path, kind]
        subprocess.run(words, check=True)
        return path

    return make


@pytest.fixture
def on_opdock(tmp_path):
    """An environment that names the backend. The test fails unless opdock then ran a model."""
    (tmp_path / "site.yaml").write_text("record: calls.txt")
    yield {"LD_PRELOAD": str(BACKEND), "OPDOCK_CONFIG": str(tmp_path / "site.yaml")}
    assert " linear " in (tmp_path / "calls.txt").read_text()


def output_of(llama, program, *words, **variables):
    ended = subprocess.run(
        [llama / "build/bin" / program, *words],
        env=os.environ | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    failures = re.findall(r"(?m)^.*FAIL.*$", ended.stdout)
    assert ended.returncode == 0, "\n".join([*failures[:50], ended.stdout[-2000:]])
    return ended.stdout


def test_every_op_that_the_backend_claims_passes(llama, device):
    printed = output_of(llama, "test-backend-ops", "-b", device, GGML_BACKEND_PATH=str(BACKEND))
    assert int(re.search(r"(\d+)/\1 tests passed", printed)[1]) > 4000


@pytest.mark.parametrize("kind", ["BF16", "Q8_0", "Q4_0", "Q4_K_M"])
def test_the_perplexity_is_llama_cpps(llama, smollm, kind, on_opdock):
    def perplexity(**variables):
        words = ["-m", smollm(kind), "-f", llama / "source/docs/build.md", "--chunks", "8"]
        printed = output_of(llama, "llama-perplexity", *words, **variables)
        return float(re.search(r"Final estimate: PPL = ([\d.]+)", printed)[1])

    ours, theirs = perplexity(**on_opdock), perplexity()
    print(f"{kind}: {ours} on opdock, and {theirs} without")
    assert ours == pytest.approx(theirs, rel=0.005)


def test_the_cli_answers(llama, smollm, on_opdock):
    words = ["-m", smollm("Q8_0"), "--single-turn", "--temp", "0", "-n", "24", "-p", QUESTION]
    assert "Paris" in output_of(llama, "llama-cli", *words, **on_opdock)


def test_the_server_answers(llama, smollm, on_opdock, tmp_path):
    address = str(tmp_path / "server.sock")
    words = [llama / "build/bin/llama-server", "-m", smollm("Q8_0"), "--host", address]
    request = {"messages": [{"role": "user", "content": QUESTION}], "temperature": 0}
    with subprocess.Popen(words, env=os.environ | on_opdock, stderr=subprocess.PIPE) as server:
        try:
            assert any(b"listening on" in line for line in server.stderr)
            connection = http.client.HTTPConnection("localhost")
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.connect(address)
            connection.request("POST", "/v1/chat/completions", json.dumps(request))
            answer = json.load(connection.getresponse())
        finally:
            server.terminate()
    assert "Paris" in answer["choices"][0]["message"]["content"]
    assert server.returncode == 0
