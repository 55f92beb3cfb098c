"""Turning opdock.torch on and off, and what it counts."""

import asyncio
import contextvars
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from dropin import enabled, in_a_process, runs

import opdock
from opdock.torch import OPS, _switch, disable, enable, stats

X = torch.randn(512, 256)
take_all = partial(enable, always=True)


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


def test_blocks_nest_and_restore_what_was_before():
    take_all()
    with disable():
        assert calls_on_opdock() == 0
        with pytest.raises(KeyError), take_all(only="topk"):
            assert calls_on_opdock() == 1
            raise KeyError
        assert calls_on_opdock() == 0
        take_all(only="lt")
    assert calls_on_opdock() == 2
    take_all()
    disable()
    assert calls_on_opdock() == 0
    assert runs(stats()) == {"topk": 2, "lt": 1}


def test_blocks_of_two_tasks_may_end_in_the_order_that_they_began():
    seen = []

    async def handler(only, waits):
        with take_all(only=only):
            for _ in range(waits):
                await asyncio.sleep(0)
            seen.append(calls_on_opdock())

    async def both():
        await asyncio.gather(handler("lt", 1), handler("lt topk", 3))

    asyncio.run(both())
    assert (seen, calls_on_opdock()) == ([2, 2], 0)


def test_the_end_of_a_block_leaves_what_another_thread_asked_for():
    with disable():
        other = threading.Thread(target=take_all)
        other.start()
        other.join()
    assert calls_on_opdock() == 2


def test_what_enable_returned_can_open_several_blocks():
    with (switched := take_all()):
        pass
    with switched:
        assert calls_on_opdock() == 2
    assert calls_on_opdock() == 0


def test_switching_for_good_piles_nothing_up():
    for _ in range(100):
        enable(), disable()
    assert len(_switch._board.requests) < 5


def test_threads_may_switch_while_others_run():
    expected = X.topk(4).values

    def handler(_):
        for _ in range(50):
            with take_all():
                assert X.topk(4).values.equal(expected)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(handler, range(4)))
    assert runs(stats()) == {"topk": 200}
    assert calls_on_opdock() == 0


@pytest.mark.parametrize("name", OPS)
def test_each_name_switches_its_own_op(name):
    def work():
        x = X[:8, :8].abs().view(1, 1, 8, 8)
        compared = [getattr(x, op)(1) for op in OPS[:6]]
        ordered = x.topk(1), x.sort(), x.argsort(), x[0, 0].multinomial(1)
        attended = torch.nn.functional.scaled_dot_product_attention(x, x, x)
        layers = x.softmax(-1), torch.layer_norm(x, [8]), torch.rms_norm(x, [8])
        layers += (torch.nn.functional.linear(x, x[0, 0]),)
        return compared, ordered, attended, layers, x.lerp(x, 0.5), x.mT.contiguous()

    assert runs(enabled(work, only=name)[1]).keys() == {name}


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
    take_all(only="topk")
    with pytest.raises(ValueError, match=r"only: 'top_k' is no op .* did you mean 'topk'"):
        enable(only=["lt", "top_k"])
    with pytest.raises(ValueError, match=f"exclude: 'matmul' .* {', '.join(OPS)}"):
        enable(exclude="matmul")
    for wrong in (3, [torch.topk]):
        with pytest.raises(TypeError, match="only takes names"):
            enable(only=wrong)
    for argument in ("always", "shim"):
        with pytest.raises(TypeError, match=f"{argument} must be True or False, not 'no'"):
            enable(**{argument: "no"})
    assert calls_on_opdock() == 1


def test_stats_say_what_ran_where_and_why():
    integers = X.long()
    with enable():
        integers.eq(0.5), X[0] < 0, X.clone(), X.T.clone()
    with take_all():
        X[0] < 0, X.topk(2)
    assert stats(reset=True) == {
        "lt": {"opdock": 1, "torch": 1, "why": {"too small to gain": 1}},
        "eq": {"opdock": 0, "torch": 1, "why": {"its dtypes or their promotion": 1}},
        "copy": {"opdock": 0, "torch": 2, "why": {"PyTorch is as fast on it": 2}},
        "topk": {"opdock": 1, "torch": 0, "why": {}},
    }
    assert stats() == {}


def test_the_flags_of_a_task_hold():
    """The cpu keeps the workers that a call has asked for."""
    x, seen = torch.randn(256, 1 << 13), []
    for threads in 2, 60:
        with opdock.flags({"cpu.threads": threads}):
            task = contextvars.copy_context()
        with take_all():
            task.run(x.topk, 2)
        seen.append(set(os.listdir("/proc/self/task")))
    assert len(seen[1] - seen[0]) > 10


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
