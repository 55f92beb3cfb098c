"""What release 0.1.0 shipped and stored still works: see tests/released."""

import ctypes
import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import BUILD

import opdock

RELEASE = Path(__file__).parents[1] / "released" / "0.1.0"
LIBRARY = BUILD / "lib" / "libopdock.so.0"
KINDS = sorted({device["name"].partition(":")[0] for device in opdock.list()["devices"]})
BLEND = " 2 3 4 5* 3 4 5* 6*\n"


def call(*words, **options):
    return subprocess.check_output(words, text=True, umask=0o022, **options)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The release's files, with binaries that are built from its headers and SDK alone."""
    folder = tmp_path_factory.mktemp("site")
    shutil.copytree(RELEASE, folder, dirs_exist_ok=True)
    call("chmod", "-R", "go-w", folder)
    cases = json.dumps((folder / "vendor" / "gelu.cases").read_text())
    (folder / "gelu_cases.h").write_text(f"static const char gelu_cases[] = {cases};")
    acme = [*folder.glob("vendor/*.c"), *folder.glob("sdk/*.c")]
    for words in (
        ["-shared", *acme, "-lm", "-o", "plugins/libopdock_acme.so"],
        ["-shared", "toy/toy.c", "-o", "plugins/libopdock_toy.so"],
        ["host/host.c", "-ldl", "-o", "host/host"],
    ):
        call("cc", "-D_GNU_SOURCE", "-fPIC", "-Iinclude", "-I.", *words, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def context(site):
    return opdock.Context(config=site / "config.yaml")


def command(site, *words):
    return call(BUILD / "bin" / "opdock", *words, "--config", site / "config.yaml", cwd=site)


def test_the_files_are_as_released():
    checked = call("sha256sum", "--check", f"{RELEASE}.sha256", cwd=RELEASE)
    files = [path for path in RELEASE.rglob("*") if path.is_file() and path.suffix != ".pyc"]
    assert len(checked.splitlines()) == len(files)


@pytest.mark.parametrize("kind", KINDS)
def test_its_host_runs(site, kind):
    assert call(site / "host" / "host", LIBRARY, kind).endswith(BLEND)


def test_its_host_runs_on_its_driver_through_its_config(site):
    environment = os.environ | {"OPDOCK_CONFIG": str(site / "config.yaml")}
    printed = call(site / "host" / "host", LIBRARY, env=environment)
    assert printed.startswith("lerp on toy:0 by cpu/") and printed.endswith(BLEND)


def test_its_plugin_passes_the_checks(site):
    checked = json.loads(command(site, "check", "--json", "--device", "cpu", "acme.gelu"))
    assert checked["passed"] == 6 and not checked["failed"]
    a, b = np.float32([1, 5]), np.float32([2, 2])
    context = opdock.Context(config=site / "config.yaml")
    assert context.lt(a, b, impl="acme/fast").tolist() == [True, False]


@pytest.mark.parametrize("dtype", ["f8e4m3", "f8e5m2"])
def test_its_plugins_never_see_a_newer_dtype(context, dtype):
    for op, device in ("acme.gelu", "cpu"), ("toy.probe", "toy:0"):
        x = context.copy(context.asarray(np.ones(4, np.float32), device), dtype=dtype)
        with pytest.raises(TypeError, match=f"{op}: x cannot be {dtype}"):
            context.call(op, x)


OLD_ATTENTION = """
#include <opdock/ops.h>
#include <opdock/plugin.h>
#include <stdlib.h>

static int32_t priority(const opdock_job *job) {
    const opdock_arg *q = &job->args[OPDOCK_ATTENTION_Q], *k = &job->args[OPDOCK_ATTENTION_K];
    if (k->shape[0] != q->shape[0] || k->type != q->type)
        abort();
    return 1000;
}
static opdock_status run(const opdock_job *job) {
    *(float *)job->args[OPDOCK_ATTENTION_OUT].first = -1;
    return OPDOCK_OK;
}
static const opdock_impl impl = {.size = sizeof impl, .name = "any", .op = "attention",
                                 .kind = "cpu", .priority = priority, .run = run};
opdock_status opdock_plugin_entry(const opdock_host *host, const opdock_plugin **plugin) {
    static const opdock_impl *const impls[] = {&impl, NULL};
    static const opdock_plugin self = {sizeof self, OPDOCK_ABI, "old", .impls = impls};
    *plugin = &self;
    return OPDOCK_OK;
}
"""


def test_its_plugins_attention_is_skipped_for_calls_that_use_anything_newer(tmp_path):
    words = ["-shared", "-fPIC", f"-I{RELEASE}/include", "-x", "c", "-", "-o", "old.so"]
    call("cc", *words, input=OLD_ATTENTION, cwd=tmp_path)
    (tmp_path / "old.yaml").write_text(
        'manifest: 1\nname: old\nversion: 1.0.0\nabi: "1.0"\nprovides: [cpu]\nlibrary: old.so'
    )
    (tmp_path / "config").write_text("config: 1\nplugins: {paths: [.]}")
    context = opdock.Context(config=tmp_path / "config")
    one = np.ones((1, 1, 1, 1), np.float32)
    plain = {"q": one, "k": one, "v": one, "causal": "bottom_right", "kv_len": np.int32([1])}
    defaults = {"window": None, "k_scale": 1, "precision": "full", "return_lse": False}
    assert context.attention(**plain).item() == context.attention(**plain, **defaults).item() == -1
    for newer in (
        {"kv_len": np.int64([1])},
        {"window": 5},
        {"softcap": 50},
        {"sinks": np.float32([0])},
        {"page_table": np.int32([[0]])},
        {"q_offsets": np.int32([0, 1])},
        {"k_scale": 2},
        {"v_scale": 2},
        {"precision": "half"},
        {"return_lse": True},
        {"lse": one[0].copy()},
        {"k": one.astype(np.float16)},
        {"v": context.copy(context.asarray(one), dtype="f8e4m3")},
    ):
        candidates = context.explain("attention", **plain | newer)["candidates"]
        (old,) = (each for each in candidates if each["name"] == "old/any")
        assert "predates" in old["reason"], newer


def test_its_manifests_and_config_hold(context):
    x = np.zeros(8, np.float16)
    states = {plugin["name"]: plugin["state"] for plugin in context.list()["plugins"]}
    assert states["acme"] == states["toy"] == "loaded"
    assert states.get("xpu", "skipped") == "skipped"
    assert context.explain("acme.gelu", x.astype("f"))["flags"]["acme.tile"]["value"] == 4096
    pinned = context.explain("le", x, 1)
    assert (pinned["chosen"], pinned["flags"]["cpu.threads"]["value"]) == ("cpu/portable", 1)
    for device, impl in ("toy:0", 1), ("toy:1", 2):
        seen, _ = context.call("toy.probe", context.asarray(x, device))
        assert seen.numpy()[:2].tolist() == [impl, 7]


@pytest.mark.parametrize("name", ["cpu-server", "locked-down", "mixed-fleet", "gpu-server"])
def test_its_example_config_opens(site, name):
    if name == "gpu-server" and "cuda" not in KINDS:
        pytest.skip("no cuda device")
    context = opdock.Context(config=site / "configs" / f"{name}.yaml")
    assert context.lt(np.arange(2), 1).tolist() == [True, False]


def test_its_profile_is_read_whole(site):
    library, text = ctypes.CDLL(LIBRARY), ctypes.c_char_p()
    assert library.opdock_profile_read(bytes(site / "profile.yaml"), ctypes.byref(text)) == 0
    assert json.loads(text.value) == json.loads((site / "profile.json").read_text())
    library.opdock_text_free(text)


def test_its_profile_orders_sets_and_bars(context):
    large = context.explain("toy.probe", context.asarray(np.zeros(500, np.float32)))
    assert (large["chosen"], large["flags"]["toy.fast"]["source"]) == ("toy/first", "profile")
    small = context.explain("toy.probe", context.asarray(np.zeros(5, np.int8)))
    verdicts = {each["name"]: each["verdict"] for each in small["candidates"]}
    assert (verdicts["toy/first"], verdicts["toy/second"]) == ("excluded", "chosen")


@pytest.mark.parametrize("kind", ["cpu", "toy"])
def test_its_recording_is_read_whole(site, kind):
    lines = (site / "calls.txt").read_text().splitlines()
    recorded = {line.partition(": ")[2] for line in lines if line.startswith(kind)}
    words = ["--device", kind, "--ranks", "1", "--cases", "calls.txt"]
    assert set(command(site, "tune", "--list", *words).splitlines()) == recorded


def test_its_examples_build_against_todays_installation(tmp_path):
    prefix = tmp_path / "prefix"
    call("cmake", "--install", BUILD, "--prefix", prefix)
    for name in "host", "vendor":
        options = [f"-DCMAKE_PREFIX_PATH={prefix}", "-DCMAKE_CUDA_COMPILER="]
        call("cmake", "-S", RELEASE / name, "-B", tmp_path / name, *options)
        call("cmake", "--build", tmp_path / name)
    assert call(tmp_path / "host" / "host", LIBRARY, "cpu").endswith(BLEND)
    words = [prefix / "bin" / "opdock", "check", "--json", "--device", "cpu", "--plugin", "acme"]
    assert json.loads(call(*words, env={"OPDOCK_PLUGIN_PATH": tmp_path / "vendor"}))["passed"]


@pytest.mark.parametrize("path", sorted(RELEASE.glob("python/page_*.py")), ids=lambda p: p.stem)
def test_its_manuals_example_runs(path):
    runpy.run_path(str(path))


TORCHRUN = (
    "-m torch.distributed.run --nproc-per-node 2 "
    "--rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1"
)


@pytest.mark.release
@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("experts.py cpu", "4 of 32 experts: within"),
        ("generate.py", "greedy tokens are the same"),
        (f"{TORCHRUN} layer.py", "rank 1 of 2 matches the single-rank layer"),
    ],
    ids=["experts", "generate", "layer"],
)
def test_its_program_runs(words, expected):
    assert expected in call(sys.executable, *words.split(), cwd=RELEASE / "python")
