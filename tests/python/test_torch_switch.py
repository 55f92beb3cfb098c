"""Turning opdock.torch on and off, and what it counts."""

import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from dropin import DEVICES, enabled, runs, same_on_and_off
from torch.nn.functional import scaled_dot_product_attention as attend

import opdock
from opdock.torch import OPS, disable, enable, stats

X = torch.randn(512, 256)
SMALL = {"too small to gain": 1}


@pytest.fixture(autouse=True)
def switched_off():
    stats(reset=True)
    yield
    disable()


def calls_on_opdock():
    """By the engine's count, and not by stats()."""

    def total():

        return sum(route["calls"] for route in opdock.counts()["routes"])

    before = total()
    X.topk(2), X < 0
    return total() - before


def in_a_process(program, **environment):
    ended = subprocess.run(
        [sys.executable, "-c", program],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert ended.returncode == 0, ended.stderr
    return ended


def test_blocks_nest_and_restore_what_was_before():
    enable()
    with disable():
        assert calls_on_opdock() == 0
        with pytest.raises(KeyError), enable(only="topk"):
            assert calls_on_opdock() == 1
            raise KeyError
        assert calls_on_opdock() == 0
    assert calls_on_opdock() == 2
    enable()
    disable()
    assert calls_on_opdock() == 0
    assert runs(stats()) == {"topk": 2, "lt": 1}


@pytest.mark.parametrize("shim", [False, True])
def test_disable_gives_pytorch_its_dispatch_tables_back(shim):
    names = ("lt.Scalar", "clone", "argsort", "scaled_dot_product_attention", "_to_copy")

    def tables():
        return [torch._C._dispatch_dump_table(f"aten::{name}") for name in names]

    before = tables()
    with warnings.catch_warnings(action="error"), enable(shim=shim):
        assert tables() != before
    assert tables() == before


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"only": ["topk"]}, {"topk"}),
        ({"only": "lt, topk"}, {"lt", "topk"}),
        ({"only": []}, set()),
        ({"exclude": ("lt",)}, {"topk", "copy"}),
        ({"only": {"lt", "contiguous"}, "exclude": "lt"}, {"copy"}),
    ],
)
def test_only_and_exclude_choose_the_ops(options, expected):
    assert enabled(lambda: (X < 0, X.topk(1), X.T.contiguous()), **options)[1].keys() == expected


def test_a_wrong_name_is_refused_and_changes_nothing():
    enable(only="topk")
    with pytest.raises(ValueError, match=r"only: 'top_k' is no op .* did you mean 'topk'"):
        enable(only=["lt", "top_k"])
    with pytest.raises(ValueError, match=f"exclude: 'matmul' .* {', '.join(OPS)}"):
        enable(exclude="matmul")
    for wrong in (3, [torch.topk]):
        with pytest.raises(TypeError, match="only takes names"):
            enable(only=wrong)
    assert calls_on_opdock() == 1


@pytest.mark.parametrize("shim", [False, True])
def test_stats_say_what_ran_where_and_why(shim):
    heads, integers = X.view(1, 4, 512, 64), X.long()
    with enable(shim=shim, exclude="copy"):
        X.topk(2), X[0].topk(2), integers.eq(0.5), X[:, :1] < X[0]
        attend(heads, heads, heads), attend(heads[:, :, :1], heads[:, :, :1], heads[:, :, :1])
    assert stats(reset=True) == {
        "lt": {"opdock": 1, "torch": 0, "why": {}},
        "eq": {"opdock": 0, "torch": 1, "why": {"its dtypes or their promotion": 1}},
        "topk": {"opdock": 1, "torch": 1, "why": SMALL},
        "attention": {"opdock": 1, "torch": 1, "why": SMALL},
    }
    assert stats() == {}


@pytest.mark.parametrize("shim", [False, True])
def test_a_copy_that_keeps_its_layout_stays_with_pytorch(shim):
    _, counted = enabled(
        lambda: (X.clone(), X.T.clone(), X.T.contiguous()), always=False, shim=shim
    )
    assert counted == {"copy": {"opdock": 1, "torch": 2, "why": {"PyTorch is as fast on it": 2}}}


def test_the_shim_remembers_a_call_that_does_not_gain_and_no_other():
    frames = []

    def note(frame, event, argument):
        if event == "call" and frame.f_code.co_name == "_clone":
            frames.append(frame.f_locals["x"].stride())

    square = torch.randn(512, 512)
    with enable(shim=True):
        sys.setprofile(note)
        for _ in range(3):
            square.clone(), square.T.clone(), square.T.contiguous()
        sys.setprofile(None)
    assert frames == [(512, 1)] + [(1, 512)] * 4
    assert stats() == {"copy": {"opdock": 3, "torch": 6, "why": {"PyTorch is as fast on it": 6}}}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize(
    ("dtype", "queries", "masked", "taken"),
    [
        (torch.float32, 1, False, True),
        (torch.float32, 512, False, False),
        (torch.bfloat16, 1, False, False),
        (torch.bfloat16, 512, True, True),
    ],
)
def test_attention_on_cuda_is_taken_only_where_it_gains(dtype, queries, masked, taken):
    k = torch.randn(1, 8, 2048, 64, device="cuda", dtype=dtype)
    mask = torch.rand(queries, 2048, device="cuda") < 0.9 if masked else None
    _, counted = enabled(partial(attend, k[:, :, :queries], k, k, mask), always=False)
    assert counted["attention"]["opdock"] == taken


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("shim", [False, True])
def test_a_small_topk_on_cuda_is_taken_only_where_it_gains(shim):
    scores, rows = torch.randn(4, 256, device="cuda"), torch.randn(4, 4096, device="cuda")
    for call, taken in [
        (partial(scores.topk, 8), shim),
        (partial(scores.topk, 8, sorted=False), False),
        (partial(rows.topk, 8), True),
        (partial(rows.topk, 1), False),
        (partial(rows.view(-1).topk, 1), True),
    ]:
        assert enabled(call, always=False, shim=shim)[1]["topk"]["opdock"] == taken


@pytest.mark.parametrize("device", DEVICES)
def test_multinomial_is_taken_on_cuda_while_launches_bound_it(device):
    few, many = torch.rand(64, 50, device=device), torch.rand(1 << 19, device=device)
    _, counted = enabled(lambda: (few.multinomial(1), many.multinomial(1)), always=False)
    assert counted["multinomial"]["opdock"] == (device == "cuda")


def test_a_transpose_on_the_cpu_is_taken_only_where_it_gains():
    odd, clashing, large = torch.randn(500, 500), torch.randn(500, 512), torch.randn(1500, 1500)
    for x, taken in [(odd, False), (odd.half(), True), (clashing, True), (large, True)]:
        assert enabled(x.T.contiguous, always=False)[1]["copy"]["opdock"] == taken


@pytest.mark.parametrize(
    ("dtype", "heads", "queries", "keys", "taken"),
    [
        (torch.float32, 8, 1, 1024, False),
        (torch.float32, 8, 1, 4096, True),
        (torch.float32, 32, 1, 1024, True),
        (torch.float32, 8, 16, 1024, False),
        (torch.bfloat16, 8, 16, 1024, True),
        (torch.bfloat16, 8, 1024, 16, False),
    ],
)
def test_attention_on_the_cpu_is_taken_only_where_it_gains(dtype, heads, queries, keys, taken):
    q, k = torch.randn(1, heads, queries, 64, dtype=dtype), torch.randn(1, 8, keys, 64, dtype=dtype)
    _, counted = enabled(partial(attend, q, k, k, enable_gqa=True), always=False)
    assert counted["attention"]["opdock"] == taken


def test_lerp_on_the_cpu_is_taken_only_where_it_gains():
    x, narrow = torch.randn(1024, 512), torch.randn(4, 1 << 17)
    for start, end, taken in [
        (x, x, False),
        (x, x[:, :1].clone(), False),
        (narrow, narrow.T.contiguous().T, False),
        (x, x.T.contiguous().T, True),
        (x.half(), x.half(), True),
    ]:
        _, counted = enabled(partial(torch.lerp, start, end, 0.5), always=False)
        assert counted["lerp"]["opdock"] == taken


@pytest.mark.parametrize("device", DEVICES)
def test_the_shim_also_takes_to_with_a_memory_format(device):
    images = torch.randn(2, 3, 4, 5, device=device)

    def work():
        return images.to(memory_format=torch.channels_last), images.half(), images * 2, images.cpu()

    assert same_on_and_off(work) == {}
    assert same_on_and_off(work, shim=True) == {"copy": 1}


def test_the_shim_without_a_compiler_says_so(tmp_path):
    program = """
import opdock
try:
    opdock.torch.enable(shim=True)
except opdock.Error as error:
    print(error)
"""
    ended = in_a_process(program, CXX=str(tmp_path / "absent"), XDG_CACHE_HOME=str(tmp_path))
    assert "needs a C++20 compiler" in ended.stdout


@pytest.mark.parametrize("shim", [False, True])
def test_every_thread_runs_on_opdock(shim):
    expected = X.topk(4).values
    with enable(shim=shim), ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: X.topk(4).values, range(40)))
    assert all(each.equal(expected) for each in results)
    assert runs(stats()) == {"topk": 40}


@pytest.mark.parametrize("shim", [False, True])
def test_a_program_may_end_while_enabled_and_prints_nothing(shim):
    ended = in_a_process(
        f"import opdock, torch; opdock.torch.enable(shim={shim}); torch.ones(4) < 1"
    )
    assert ended.stdout + ended.stderr == ""


def test_without_a_plugin_pytorch_runs_it_and_stats_say_why(tmp_path):
    (tmp_path / "site.yaml").write_text("plugins: {deny: cpu}")
    program = """
import opdock, torch
opdock.torch.enable(always=True)
print((torch.arange(2) < 1).tolist(), *opdock.torch.stats()["lt"]["why"])
"""
    printed = in_a_process(program, OPDOCK_CONFIG=str(tmp_path / "site.yaml")).stdout
    assert printed.startswith("[True, False] ")
    assert "denie" in printed


@pytest.mark.parametrize(
    ("source", "told"),
    [
        ("raise ModuleNotFoundError('no torch')", "which cannot be imported: no torch"),
        ("__version__ = '2.8.1+cu126'", "and this is 2.8.1+cu126"),
        ("__version__ = '3.0.0a0'", "and this is 3.0.0a0"),
    ],
)
def test_without_a_pytorch_that_will_do_the_rest_works(tmp_path, source, told):
    (tmp_path / "torch.py").write_text(source)
    program = f"""
import array, sys, opdock
sys.path.insert(0, {str(tmp_path)!r})
try:
    opdock.torch.enable()
except ImportError as error:
    print(error)
print(opdock.lt(array.array("f", [0]), 1).shape)
"""
    needs = "opdock.torch needs PyTorch 2.11 or a later 2.x"
    assert in_a_process(program).stdout == f"{needs}, {told}\n(1,)\n"
