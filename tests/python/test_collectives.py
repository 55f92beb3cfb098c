"""The collectives on the host, with ranks as processes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import programs
import pytest
import torch
from worlds import KILLED, in_processes

import opdock

EXAMPLE = Path(__file__).parents[2] / "examples" / "tensor_parallel" / "layer.py"
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


@pytest.mark.parametrize("size", [1, 2, 4, 8])
@pytest.mark.parametrize("program", [*programs.CONTRACT, programs.ranks_lie_differently])
def test_the_contract_holds(program, size):
    in_processes(program, size)


def test_inputs_larger_than_the_workspace_go_through_it_in_pieces():
    flags = {"OPDOCK_FLAGS": "cpu.piece_bytes=4194304"}
    in_processes(programs.whole_contract, 3, environment=flags, workspace=1 << 20)


@pytest.mark.parametrize("size", [2, 3])
def test_100000_calls_of_mixed_sizes_with_random_delays(size):
    in_processes(programs.soak, size)


def test_a_rank_killed_mid_call_is_named_and_nothing_is_left_behind():
    before = set(os.listdir("/dev/shm"))
    *others, last = in_processes(programs.last_rank_is_killed_mid_call, 3, timeout=1000)
    assert last == KILLED
    assert all("rank 2 has died" in each for each in others)
    assert {name for name in os.listdir("/dev/shm") if not name.startswith("sem.")} <= before


def test_a_forked_child_is_refused_and_does_no_harm():
    in_processes(programs.a_forked_child_is_refused_and_does_no_harm, 2)


def test_a_killed_rank_is_named_though_its_child_lives():
    """The child lives past the timeout."""
    first, last = in_processes(programs.last_rank_forks_and_is_killed, 2, timeout=2)
    assert last == KILLED
    assert "rank 1 has died" in first


def test_a_call_that_one_rank_refuses_fails_on_all():
    failures = in_processes(programs.last_rank_is_refused_a_call, 3)
    assert all("rank 2 aborted" in each for each in failures)


def test_ctrl_c_ends_a_wait_and_releases_the_others():
    *waiting, _ = in_processes(programs.ctrl_c_ends_the_first_ranks_wait, 3)
    assert all("rank 0 aborted" in each for each in waiting)


def test_a_late_rank_is_named():
    *others, _ = in_processes(programs.last_rank_is_late, 3, timeout=0.5)
    assert all("timed out waiting for rank 2" in each for each in others)


@pytest.mark.parametrize("program", programs.DISAGREEMENTS)
def test_ranks_that_disagree_all_fail(program):
    assert all("disagree" in each for each in in_processes(program, 3))


def test_an_abort_releases_waiters():
    assert "rank 0 aborted" in in_processes(programs.first_rank_aborts_its_own_wait, 2)[0]
    assert all(
        "rank 0 aborted" in each for each in in_processes(programs.first_rank_aborts_the_others, 3)
    )


def test_xpu_goes_through_the_host(tmp_path):
    if not any(each["name"] == "xpu:0" for each in opdock.list()["devices"]):
        pytest.skip("no OpenCL device")
    config = tmp_path / "site.yaml"
    config.write_text("config: 1\nfallback: host\n")
    in_processes(programs.through_the_host, 2, config, device="xpu")
    for program, words in [
        (programs.sizes_differ, "disagree"),
        (programs.shapes_differ, "disagree"),
        (programs.eps_differs, "disagree"),
        (programs.last_rank_is_refused_a_call, "rank 1 aborted"),
    ]:
        assert all(words in each for each in in_processes(program, 2, config, device="xpu"))


# ---- MPI ----


def mpirun(size, *arguments, **environment):
    if not shutil.which("mpirun"):
        pytest.skip("no MPI")
    command = [
        "mpirun",
        "--allow-run-as-root",
        "--oversubscribe",
        "--timeout",
        "250",
        "-n",
        str(size),
    ]
    command += [sys.executable, "-m", "mpi4py", *arguments]
    return subprocess.check_output(command, env=os.environ | environment, text=True)


def test_past_8_ranks_the_route_goes_to_mpi():
    assert (
        mpirun(9, programs.__file__, "60", "whole_contract")
        == f"whole_contract {[['cpu/mpi']] * 9}\n"
    )


def test_mpi_stays_on_standby_within_a_node():
    printed = mpirun(2, programs.__file__, "60", "whole_contract")
    assert "cpu/portable" in printed
    assert "cpu/mpi" not in printed


@pytest.fixture
def only_mpi(tmp_path):
    config = tmp_path / "site.yaml"
    ops = "[all_reduce, all_reduce_rmsnorm, qk_norm]"
    config.write_text(f"config: 1\nrules: [{{match: {{op: {ops}}}, use: cpu/mpi}}]")
    return {"OPDOCK_CONFIG": str(config)}


def test_failures_through_mpi_are_errors_too(only_mpi):
    names = [each.__name__ for each in programs.DISAGREEMENTS]
    names += ["first_rank_aborts_its_own_wait", "last_rank_is_late"]
    *differing, aborted, late = mpirun(2, programs.__file__, "1", *names, **only_mpi).splitlines()
    counts = [(each.count("by cpu/mpi"), each.count("disagree")) for each in differing]
    assert counts == [(2, 2)] * len(programs.DISAGREEMENTS)
    assert "rank 0 aborted" in aborted
    assert "rank 0 timed out" in late


def test_through_mpi_a_refusal_an_abort_and_ctrl_c_release_the_others(only_mpi):
    names = "last_rank_is_refused_a_call", "first_rank_aborts_the_others"
    names += ("ctrl_c_ends_the_first_ranks_wait",)
    refused, aborted, pressed = mpirun(3, programs.__file__, "20", *names, **only_mpi).splitlines()
    assert refused.count("rank 2 aborted") == aborted.count("rank 0 aborted") == 3
    assert pressed.count("rank 0 aborted") == 2


# ---- The example ----


@pytest.mark.parametrize("device", DEVICES)
def test_the_example_layer_matches_one_rank_under_mpirun(device):
    assert mpirun(2, EXAMPLE, device).count("of 2 matches the single-rank layer") == 2


@pytest.mark.parametrize("device", DEVICES)
def test_the_example_layer_matches_one_rank_under_torchrun(device):
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    command += [
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        "127.0.0.1:0",
        "--local-addr",
        "127.0.0.1",
    ]
    printed = subprocess.check_output([*command, EXAMPLE, device], text=True, timeout=250)
    assert printed.count("of 2 matches the single-rank layer") == 2
