import asyncio
import inspect
import json
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opdock

SEEN_IMPL, SEEN_LEVEL = 0, 1
X = np.ones(3, "f4")


def level(toy):
    return toy.call("toy.probe", X)[0][SEEN_LEVEL]


def test_every_built_in_op_is_a_documented_function_or_a_method_of_comm():
    listed = {op["name"]: op for op in opdock.list()["ops"]}
    assert {name for name in listed if not hasattr(opdock.Comm, name)} == set(opdock._OPS)
    assert set(opdock._OPS) <= set(opdock.__all__)
    for name in opdock._OPS:
        assert listed[name]["help"] in getattr(opdock, name).__doc__
    assert str(inspect.signature(opdock.lerp)) == "(start, end, weight, *, out=None, impl=None)"


def test_the_modules_functions_can_go_to_another_process(toy):
    assert pickle.loads(pickle.dumps(opdock.lerp)) is opdock.lerp
    with pytest.raises(TypeError, match="of a Context"):
        pickle.dumps(toy.lerp)


def test_explain_gives_the_commands_json():
    command = [sys.executable, "-m", "opdock", "explain", "--json", "lt", "f32[3]", "0.5"]
    assert opdock.explain("lt", X, 0.5) == json.loads(subprocess.check_output(command))
    assert opdock.explain("lt", X, 0.5, impl="cpu/portable")["chosen"] == "cpu/portable"


def test_a_vendors_op_has_options_and_several_outputs(toy):
    probe = getattr(toy, "toy.probe")
    assert str(inspect.signature(probe)).startswith("(x, scratch=0, style='plain', extra=0, *")
    seen, size = probe(X)
    assert (seen[SEEN_IMPL], size) == (1, 3)
    assert probe(X, 0, "fancy")[0][SEEN_IMPL] == 2
    assert probe(X, extra=np.int8(1))[0][SEEN_IMPL] == 2
    assert probe(np.ones(7), out=(None, size))[1] is size
    assert size == 7
    assert probe(X, seen=seen)[0] is seen
    with pytest.raises(ValueError, match=r"style must be one of \['plain', 'fancy'\], not 'x'"):
        probe(X, style="x")
    with pytest.raises(TypeError, match="extra cannot be a float"):
        probe(X, extra=1.5)
    with pytest.raises(opdock.Error, match="it has no bools"):
        probe(X > 0, impl="toy/second")


def test_contexts_are_independent(with_fake):
    pinned = with_fake("toy", "provides: cpu", "rules: [{match: {op: lt}, use: cpu/portable}]")
    assert pinned.explain("lt", X, 1)["reason"] != opdock.explain("lt", X, 1)["reason"]
    assert pinned.explain("lt", X, 1)["chosen"] == "cpu/portable"
    with pytest.raises(opdock.Error, match="toy"):
        opdock.call("toy.probe", X)
    assert not hasattr(pinned, "no_such_op")


def test_the_default_context_reads_its_config_at_first_use(tmp_path, monkeypatch):
    (tmp_path / "site.yaml").write_text("config: 1\nflagz: {}\n")
    monkeypatch.setenv("OPDOCK_CONFIG", str(tmp_path / "site.yaml"))
    program = "import opdock; print('imported'); opdock.lt"
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ended.stdout == "imported\n"
    assert "site.yaml:2:1" in ended.stderr


def test_flags_nest_and_end_with_their_block(toy):
    with toy.flags({"toy.level": 5, "toy.fast": True}):
        with pytest.raises(KeyError), toy.flags({"toy.level": np.int64(6), "toy.style": "fancy"}):
            shown = toy.explain("toy.probe", X)["flags"]
            assert (level(toy), shown["toy.fast"]["value"]) == (6, True)
            assert shown["toy.style"]["source"] == "scope"
            raise KeyError
        assert level(toy) == 5
    assert level(toy) == 1


def test_flags_belong_to_one_thread(toy):
    together = threading.Barrier(4, timeout=60)

    def work(wanted):
        with toy.flags({"toy.level": wanted}):
            together.wait()
            seen = level(toy)
            together.wait()
        return seen

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [0, 1, 2, 3]


def test_flags_belong_to_one_task(toy):
    async def work(wanted):
        with toy.flags({"toy.level": wanted}):
            await asyncio.sleep(0)
            return level(toy)

    async def both():
        return await asyncio.gather(work(7), work(8))

    assert asyncio.run(both()) == [7, 8]


def test_more_scopes_than_are_kept(toy):
    for wanted in range(600):
        with toy.flags({"toy.level": wanted}):
            assert level(toy) == wanted


@pytest.mark.parametrize(
    ("values", "error", "message"),
    [
        ({"cpu.thread": 1}, ValueError, 'mean "cpu.threads"'),
        ({"cpu.threads": -1}, ValueError, "cpu.threads"),
        ({"cpu.threads": "1,cpu.stream_bytes=0"}, ValueError, "no flag and value"),
        ({"cpu.threads": None}, TypeError, "takes a bool"),
        ("cpu.threads=1", TypeError, "takes a dict"),
    ],
)
def test_a_bad_flag_is_refused_before_the_block(values, error, message):
    with pytest.raises(error, match=message), opdock.flags(values):
        pytest.fail("the block ran")


def test_another_thread_runs_during_long_work():
    """With a switch interval of an hour, only a released GIL lets this thread see the change."""
    out = np.zeros(1 << 20, "f4")
    ones = np.ones_like(out)
    worker = threading.Thread(target=lambda: opdock.lerp(out, ones, 1, out=out, impl="reference"))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(3600)
    try:
        worker.start()
        unfinished = out[-1] == 0
    finally:
        sys.setswitchinterval(interval)
    worker.join()
    assert unfinished
    assert out.all()


def test_counts_give_each_routes_calls():
    context = opdock.Context()
    assert context.counts() == {"routes": []}
    for _ in range(3):
        context.lt(X, 0.5)
    context.lerp(X, X, 0.5, impl="cpu/portable")
    counted = {(each["op"], each["impl"]): each["calls"] for each in context.counts()["routes"]}
    assert counted == {
        ("lt", context.explain("lt", X, 0.5)["chosen"]): 3,
        ("lerp", "cpu/portable"): 1,
    }
