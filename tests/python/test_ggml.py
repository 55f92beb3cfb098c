"""llama.cpp runs on the ggml backend, and gets its own results."""

import ctypes
import functools
import os
import re
import shutil
import subprocess

import gguf
import numpy as np
import pytest
from conftest import BUILD
from gguf import GGMLQuantizationType as Type
from llama_build import BACKEND, BIN, LOGITS, needs_llama
from peers import gguf_models

pytestmark = needs_llama

VOCABULARY = 320
LLAMA = {
    "model_type": "llama",
    "vocab_size": VOCABULARY,
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "tie_word_embeddings": True,
}
EXPERTS = {"num_experts": 8, "num_experts_per_tok": 3, "moe_intermediate_size": 256}
CONFIGS = {
    "llama": LLAMA,
    "qwen2": LLAMA | {"model_type": "qwen2", "tie_word_embeddings": False},
    "gemma3": LLAMA | {"model_type": "gemma3", "sliding_window": 16},
    "moe": LLAMA | {"model_type": "qwen3_moe"} | EXPERTS,
    # Its largest weights reach a GPU in several pieces.
    "wide": LLAMA | {"intermediate_size": 8448, "num_hidden_layers": 1},
}
TYPES = ["F32", "F16", "BF16", "Q8_0", "Q4_0", "Q5_0", "Q4_K", "Q5_K", "Q6_K"]


def encoded(kind, name, values):
    block, size = gguf.GGML_QUANT_SIZES[kind]
    data = np.empty((*values.shape[:-1], values.shape[-1] // block * size), np.uint8)
    sizes = map(ctypes.c_int64, (0, values.size // values.shape[-1], values.shape[-1]))
    ggml = ctypes.CDLL(BIN / "libggml-base.so")
    ggml.ggml_quantize_chunk(int(kind), values.ctypes, data.ctypes, *sizes, None)
    return data, kind


def decoded(kind, name, values):
    return gguf.dequantize(*encoded(kind, name, values)).view(np.uint8), Type.F32


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Beside each file lies one that has the same values in f32."""

    @functools.cache
    def make(family, kind):
        path = tmp_path_factory.mktemp("gguf") / f"{family}-{kind}.gguf"
        for each, encode in ((path, encoded), (path.with_stem("exact"), decoded)):
            gguf_models.write(each, CONFIGS[family], functools.partial(encode, Type[kind]))
        return path

    return make


def run(path, *words, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    ended = subprocess.run([LOGITS, path, *words], env=environment, capture_output=True)
    assert ended.returncode == 0, ended.stderr.decode()
    return np.frombuffer(ended.stdout, np.float32).reshape(-1, VOCABULARY), ended.stderr.decode()


def on_opdock(path, tmp_path, *words, config="", **variables):
    """Also gives the distinct calls that opdock ran."""
    (tmp_path / "site.yaml").write_text(f"record: calls.txt\n{config}")
    variables = variables or {"GGML_BACKEND_PATH": BACKEND}
    logits, errors = run(path, *words, OPDOCK_CONFIG=tmp_path / "site.yaml", **variables)
    assert not errors
    return logits, (tmp_path / "calls.txt").read_text()


def assert_close(logits, path, *words):
    """They are about as near to f32's as llama.cpp's own are. Both sides round x, which may change
    a token's expert, so medians are compared: of the prompt, the steps, and the last steps."""
    exact = run(path.with_stem("exact"))[0]

    def errors(got):
        each = np.linalg.norm(got - exact, axis=1) / np.linalg.norm(exact, axis=1)
        return np.array([np.median(part) for part in np.split(each, [37, 43])])

    np.testing.assert_array_less(errors(logits), 2 * errors(run(path, *words)[0]) + 0.015)


def ops_of(calls):
    return set(re.findall(r"(?m)^\w+ \d+: (\w+) ", calls))


@pytest.mark.parametrize("kind", TYPES)
def test_each_type_of_weight_is_packed_and_gives_llama_cpps_logits(model, kind, target, tmp_path):
    path = model("llama", kind)
    logits, calls = on_opdock(path, tmp_path, f"device=opdock-{target.kind}:0")
    assert_close(logits, path)
    packed = set(re.findall(r"(?m)^.*: linear \S+ pack\(\w+(\[.*?\])", calls))
    assert packed == {"[128,256]", "[256,256]", "[256,512]", "[320,256]", "[512,256]"}


@pytest.mark.parametrize("family", ["qwen2", "gemma3", "moe"])
@pytest.mark.parametrize("kind", ["F32", "Q4_K"])
def test_each_family_gives_llama_cpps_logits(model, family, kind, target, tmp_path):
    path = model(family, kind)
    logits, _ = on_opdock(path, tmp_path, f"device=opdock-{target.kind}:0")
    assert_close(logits, path)


@pytest.mark.parametrize(("family", "words"), [("llama", []), ("qwen2", ["device=opdock-cpu:0"])])
def test_the_default_device_looks_up_the_embeddings(model, family, words, target, tmp_path):
    path = model(family, "Q6_K")
    logits, calls = on_opdock(path, tmp_path, *words, config=f"device: {target.kind}")
    assert_close(logits, path)
    assert re.search(r": take pack\(\w+\[320,256\]", calls)


@pytest.mark.parametrize("how", ["unfused-attention", "q8-cache", "watched"])
def test_what_cannot_be_fused_or_run_gives_llama_cpps_logits(model, how, target, tmp_path):
    path = model("moe", "Q8_0")
    logits, _ = on_opdock(path, tmp_path, how, f"device=opdock-{target.kind}:0")
    assert_close(logits, path, how)


@pytest.mark.parametrize(
    ("family", "present", "absent"),
    [
        (
            "llama",
            [
                "linear_qkv .* norm_weight=",
                "rope_put",
                r"linear .* up=.* norm_weight=",
                "residual=",
            ],
            ["activate", "mul"],
        ),
        (
            "moe",
            ["linear_qkv", r"rope_put .* f32\[64\] f32\[64\]", "moe_route", "moe "],
            ["softmax", "argsort", "mul"],
        ),
    ],
)
def test_neighbours_are_fused(model, family, present, absent, tmp_path):
    _, calls = on_opdock(model(family, "Q4_0"), tmp_path, "device=opdock-cpu:0")
    assert [each for each in present if not re.search(each, calls)] == []
    assert "attention" in ops_of(calls) and not ops_of(calls) & set(absent)


@pytest.mark.parametrize(
    ("family", "kind"), [*(("moe", kind) for kind in TYPES), ("wide", "Q4_K"), ("wide", "Q8_0")]
)
def test_a_model_that_is_saved_again_has_its_values(model, family, kind, target, tmp_path):
    path, saved = model(family, kind), tmp_path / "saved.gguf"
    on_opdock(path, tmp_path, f"device=opdock-{target.kind}:0", f"save={saved}")
    before, after = (
        {x.name: gguf.dequantize(x.data, x.tensor_type) for x in gguf.GGUFReader(each).tensors}
        for each in (path, saved)
    )
    assert before.keys() <= after.keys()
    for name, values in before.items():
        np.testing.assert_array_equal(after[name], values, name)


@pytest.mark.parametrize("variable", ["GGML_BACKEND_PATH", "LD_PRELOAD"])
def test_one_variable_names_the_backend(model, variable, tmp_path):
    path = model("llama", "Q8_0")
    logits, calls = on_opdock(path, tmp_path, **{variable: BACKEND})
    assert_close(logits, path)
    assert "attention" in ops_of(calls)


def test_ggml_runs_what_a_pinned_plugin_declines(model, tmp_path):
    if not (BUILD / "lib/opdock/plugins/onednn.yaml").exists():
        pytest.skip("no onednn plugin")
    path = model("llama", "Q8_0")
    config = "rules: [{match: {op: linear, device: cpu}, use: onednn}]"
    logits, calls = on_opdock(path, tmp_path, "device=opdock-cpu:0", config=config)
    assert_close(logits, path)
    assert "attention" in ops_of(calls) and "linear" not in ops_of(calls)


def assert_runs_without(path, reason, **variables):
    logits, errors = run(path, **{"GGML_BACKEND_PATH": BACKEND} | variables)
    assert re.fullmatch(f"running without opdock: .*{reason}.*\n", errors)
    np.testing.assert_array_equal(logits, run(path)[0])


def test_without_libopdock_llama_cpp_says_so_and_runs(model, tmp_path):
    alone = shutil.copy(BACKEND, tmp_path)
    assert_runs_without(model("llama", "Q8_0"), "libopdock", GGML_BACKEND_PATH=alone)


def test_with_a_wrong_config_llama_cpp_says_so_and_runs(model, tmp_path):
    (tmp_path / "site.yaml").write_text("device: [cpu\n")
    assert_runs_without(model("llama", "Q8_0"), "site.yaml:", OPDOCK_CONFIG=tmp_path / "site.yaml")


@pytest.mark.parametrize(
    "source",
    [
        'const char *ggml_version(void) { return "1.0.01"; }',
        'const char *ggml_op_name(int op) { return "ACC"; }',
        "void *ggml_backend_buffer_get_type(void **buffer) { return buffer[2]; }",
    ],
    ids=["version", "ops", "structs"],
)
def test_beside_another_ggml_the_backend_says_so_and_offers_no_device(source, tmp_path):
    (tmp_path / "host.c").write_text(
        f"{source}\nvoid *ggml_backend_load(const char *);\n"
        "unsigned long ggml_backend_reg_dev_count(void *);\n"
        f'int main(void) {{ return ggml_backend_reg_dev_count(ggml_backend_load("{BACKEND}")); }}'
    )
    words = [f"-L{BIN}", f"-Wl,-rpath,{BIN}", "-lggml", "-lggml-base", "-rdynamic"]
    subprocess.run(["cc", "host.c", *words], cwd=tmp_path, check=True)
    ended = subprocess.run([tmp_path / "a.out"], capture_output=True, text=True)
    assert ended.returncode == 0
    assert ended.stderr.count("running without opdock") == 1 and "another layout" in ended.stderr


def test_some_of_llama_cpps_own_tests_of_ops_pass():
    words = [BIN / "test-backend-ops", "-b", "opdock-cpu:0"]
    words += ["-o", "SWIGLU,CONT,ROPE_SET_ROWS,NORM_MUL_ADD,TOPK_MOE,GET_ROWS"]
    environment = os.environ | {"GGML_BACKEND_PATH": str(BACKEND)}
    ended = subprocess.run(words, env=environment, capture_output=True, text=True, cwd=BUILD)
    assert ended.returncode == 0, ended.stdout[-4000:]
    assert int(re.search(r"(\d+)/\1 tests passed", ended.stdout)[1]) > 400
