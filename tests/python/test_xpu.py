import gc
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import numpy as np
import pytest
import torch
from arrays import DTYPES, bits, hard_values
from peers import xpu

import opdock

COMMAND = Path(opdock.__file__).parents[2] / "bin" / "opdock"


@pytest.fixture(autouse=True)
def _needs_a_device():
    try:
        opdock.asarray(np.zeros(1), device="xpu")
    except opdock.SettingError as error:
        pytest.skip(str(error))


def there(array, context=opdock):
    return context.asarray(array, device="xpu")


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_round_trip_keeps_the_bits(dtype):
    a = hard_values(np.random.default_rng(3), dtype, 24).reshape(4, 6)[::-1].T
    assert there(a).device == "xpu:0"
    np.testing.assert_array_equal(bits(there(a).numpy()), bits(a), strict=True)


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3)])
def test_arrays_with_no_axes_or_no_elements(shape):
    got = opdock.lt(there(np.ones(shape, "f4")), 2).numpy()
    np.testing.assert_array_equal(got, np.ones(shape, bool), strict=True)


def test_ops_give_arrays_on_the_device():
    a = np.random.default_rng(4).normal(size=(3, 5000)).astype("f4")
    x = there(torch.from_numpy(a))
    mask = opdock.lt(x, np.float32(0.5))
    assert repr(mask) == "<opdock.Array bool[3,5000] on xpu:0>"
    np.testing.assert_array_equal(mask.numpy(), a < 0.5)
    np.testing.assert_array_equal(opdock.topk(x, 7)[1].numpy(), np.argsort(-a)[:, :7])
    assert opdock.lerp(x, there(np.zeros_like(a)), 0.5, out=x) is x
    np.testing.assert_array_equal(opdock.copy(x, dtype="f16").numpy(), (a / 2).astype("f2"))


def test_views_run_and_come_to_the_host():
    a = np.arange(24, dtype="f4").reshape(4, 6)
    x = there(a)
    opdock.copy(x[0, ::-1], out=x.reshape(2, 2, 6)[1, 1])
    a[3] = a[0, ::-1]
    assert np.from_dlpack(x.T[2:], device="cpu").tolist() == a.T[2:].tolist()
    assert torch.from_dlpack(opdock.asarray(x[1:], "cpu")).tolist() == a[1:].tolist()


def test_an_import_that_pytorch_fails_leaves_the_array_whole():
    """PyTorch asks for the device's own memory, even when it is told `device="cpu"`."""
    x = there(np.ones(4, "f4"))
    references = sys.getrefcount(x)
    with pytest.raises(RuntimeError):
        torch.from_dlpack(x, device="cpu")
    gc.collect()
    assert sys.getrefcount(x) == references
    assert x.numpy().tolist() == [1] * 4


def test_arrays_from_elsewhere_are_refused():
    x = there(np.ones(4, "f4"))
    with pytest.raises(ValueError, match="one device"):
        opdock.lt(x, np.ones(4, "f4"))
    with pytest.raises(ValueError, match="another Context"):
        opdock.Context().lt(x, 1)


def test_an_array_past_the_limit_is_a_clear_error():
    with pytest.raises(opdock.Error, match="limit for one buffer"):
        there(np.broadcast_to(np.float32(1), 2**45))


def test_each_thread_sees_its_own_flags():
    x = there(np.arange(64, dtype="f2"))
    both_inside = Barrier(2)

    def compare(fast):
        with opdock.flags({"xpu.fp16_fast": fast}):
            both_inside.wait()
            plan, mask = opdock.explain("lt", x, 9)["plan"], opdock.lt(x, 9).numpy()
            both_inside.wait()
        return "without widening" in plan, mask.sum()

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(compare, [False, True])) == [(False, 9), (True, 9)]


def test_the_host_takes_what_the_device_lacks(tmp_path):
    (tmp_path / "site.yaml").write_text(
        "device: xpu\nfallback: host\nplugins: {deny: [xpu/local, xpu/merge]}"
    )
    context = opdock.Context(tmp_path / "site.yaml")
    x = context.asarray(np.array([3, 1, 2]))
    assert context.explain("sort", x)["on_host"]
    assert (context.sort(x).device, context.sort(x).numpy().tolist()) == ("xpu:0", [1, 2, 3])


def test_the_command_runs_files_there(tmp_path):
    a = np.asfortranarray(np.arange(12, dtype="f2").reshape(3, 4))
    np.save(tmp_path / "a.npy", a)
    run = [COMMAND, "run", "--json", "--device", "xpu", "ge", "a.npy", "5", "-o", "out.npy"]
    assert json.loads(subprocess.check_output(run, cwd=tmp_path))["impl"].startswith("xpu/")
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), a >= 5)


def test_topk_of_rows_that_take_turns_at_the_scratch():
    x = np.zeros((600, 20_000), np.uint8)
    places = np.random.default_rng(0).choice(x.shape[1], (len(x), 3), replace=False)
    np.put_along_axis(x, places, np.uint8([9, 8, 7]), 1)
    _, indices = opdock.topk(there(x), 1200, impl="xpu/radix")
    np.testing.assert_array_equal(indices.numpy()[:, :3], places)


@pytest.mark.parametrize(("k", "in_order"), [(5, True), (700, True), (3000, False)])
def test_topk_of_long_rows_whose_best_lie_together(k, in_order):
    ramp = np.arange(1_100_003, dtype=np.float32)
    x = np.stack([ramp, -ramp, -abs(ramp - 500_000), ramp // 5000, ramp % 4096])
    _, indices = opdock.topk(there(x), k, sorted=in_order, impl="xpu/radix")
    arrange = np.asarray if in_order else np.sort
    best = np.argsort(-x, kind="stable")[:, :k]
    np.testing.assert_array_equal(arrange(indices.numpy()), arrange(best))


def test_without_a_platform_the_plugin_is_skipped(tmp_path):
    environment = {**os.environ, "OCL_ICD_VENDORS": str(tmp_path)}
    listing = json.loads(subprocess.check_output([COMMAND, "list", "--json"], env=environment))
    (plugin,) = (each for each in listing["plugins"] if each["name"] == "xpu")
    assert plugin["state"] == "skipped"
    assert "no OpenCL platform is installed" in plugin["reason"]


def test_the_benchmark_reports_each_flag(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["xpu", "--flags", "lt f16[64] 0.5"])
    monkeypatch.setattr(xpu, "_ROUNDS", 1)
    xpu.main()
    gains = r"compare_fusion [\d.]+x, fp16_fast [\d.]+x, both [\d.]+x"
    assert re.fullmatch(rf"lt f16\[64\] 0.5 +neither [\d.]+ us, {gains}\n", capsys.readouterr().out)
