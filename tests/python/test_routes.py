"""The cuda plugin's table of selection routes: its fit, and the build step that checks it.

Every time here is made up."""

import gzip
import os
import re
import shutil
import subprocess
import sys

import pytest
from conftest import BUILD
from peers import routes

SURVEY = BUILD / "bin" / "survey"
EMIT = BUILD / "plugins" / "cuda" / "opdock_emit_routes"
needs_cuda_build = pytest.mark.skipif(not EMIT.exists(), reason="built without CUDA")


@pytest.fixture
def table(monkeypatch, tmp_path):
    """A copy of the table, which `routes` uses in its place."""
    copy = tmp_path / "routes.tsv"
    shutil.copy(routes.TABLE, copy)
    monkeypatch.setattr(routes, "TABLE", copy)
    return copy


@pytest.fixture
def run(monkeypatch, table):
    def run_command(*words, survey=SURVEY):
        monkeypatch.setattr(sys, "argv", ["routes", *map(str, words), f"--survey={survey}"])
        routes.main()

    return run_command


def replace_line(table, start, new):
    """Replaces the first line with that start, and returns its number."""
    lines = table.read_text().splitlines()
    at = next(at for at, line in enumerate(lines) if line.startswith(start))
    lines[at] = new
    table.write_text("\n".join(lines) + "\n")
    return at + 1


def emit(table, **variables):
    command = [EMIT, table, table.with_suffix(".inc")]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)


@needs_cuda_build
def test_the_build_step_writes_every_order_whatever_the_environment(table):
    result = emit(table, OPDOCK_CONFIG=f"{table}.absent", OPDOCK_FLAGS="=", OPDOCK_LOG="debug")
    assert (result.returncode, result.stderr) == (0, "")
    written = re.findall(r"{(LAUNCHER[^}]*)}", table.with_suffix(".inc").read_text())
    assert [tuple(re.findall(r"launcher_(\w+)", order.lower())) for order in written] == [
        order for orders in routes.read_table().values() for order in orders
    ]


@needs_cuda_build
def test_a_missing_class_fails_the_build_step(table):
    replace_line(table, "sort\t4\t7680\t", "")
    result = emit(table)
    assert result.returncode == 1
    assert result.stderr.startswith(f"{table}: error: no line for the class `sort 4 7680 -`")
    assert not table.with_suffix(".inc").exists()


@needs_cuda_build
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("sort\t4\t7680\t-\tblock,quick\tsort", "sort has no implementation `quick`"),
        ("sort\t4\t7680\t-\tblock\tsplit", "sort has no implementation `split`"),
        ("sort\t4\t7680\t-\tblock\t", "sort has no implementation ``"),
        ("sort\t4\t7680\t-\tblock,block\tsort", "`block` comes twice"),
        ("sort\t4\t7680\t-\tblock", "expected 6 columns"),
        ("sort\t4\t7680\t-\tblock\tsort\tsort", "expected 6 columns"),
        ("sort\t4\t7681\t-\tblock\tsort", "`sort 4 7681 -` is not a class"),
        ("topk\t1\t1536\t2\tblock\tsort", "the class `topk 1 1536 2` is on line"),
    ],
)
def test_a_bad_line_fails_the_build_step(table, line, message):
    number = replace_line(table, "sort\t4\t7680\t", line)
    result = emit(table)
    assert result.returncode == 1
    assert result.stderr.startswith(f"{table}:{number}: error: {message}")


SHORT = routes.Shape("topk", 64, 96, 10)
LONG = routes.Shape("topk", 4, 7680, 3072)
LITTLE_SCRATCH = routes.Shape("topk", 64, 7680, 640)


@pytest.mark.parametrize(
    ("shape", "before", "calls", "after"),
    [
        (SHORT, "warp network", {}, "warp network"),
        (
            SHORT,
            "warp network block",
            {SHORT: [{"warp": 3, "network": 2, "block": 1}]},
            "block network warp",
        ),
        (SHORT, "network sort block", {SHORT: [{"network": 2, "block": 1}]}, "block network sort"),
        (
            SHORT,
            "warp network block",
            {SHORT._replace(rows=512): [{"warp": 2, "network": 1}]},
            "network warp block",
        ),
        (
            SHORT,
            "warp network block",
            {SHORT._replace(op="sort"): [{"block": 1, "network": 2}]},
            "warp network block",
        ),
        (
            LONG,
            "split block",
            {
                LONG: [{"block": 1, "split": 1.2}],
                LONG._replace(rows=16): [{"block": 2, "split": 1}],
            },
            "block split",
        ),
        (LONG, "sort", {LONG: [{"block": 1, "sort": 1.5}]}, "block sort"),
        (
            LONG,
            "block sort",
            {LONG: [{"block": 1, "sort": 9}, {"block": 1.1, "sort": 1}]},
            "sort block",
        ),
        (LITTLE_SCRATCH, "block sort", {LITTLE_SCRATCH: [{"block": 2, "sort": 1}]}, "block sort"),
    ],
)
def test_an_order_follows_the_times_and_keeps_up_with_the_fallback(shape, before, calls, after):
    assert routes.ordered(shape, tuple(before.split()), calls) == tuple(after.split())


def test_the_table_lists_each_class_in_order():
    assert list(routes.read_table()) == routes.typical_shapes()


def test_fit_without_timings_keeps_the_table(run, table):
    before = table.read_text()
    run("fit")
    assert table.read_text() == before


def test_fit_adds_a_missing_class_and_drops_a_stale_one(run, table):
    shapes = list(routes.read_table())
    replace_line(table, "sort\t4\t7680\t", "sort\t4\t7681\t-\tnetwork\tsort")
    run("fit")
    assert list(routes.read_table()) == shapes
    assert routes.read_table()[routes.shape_of("sort f32[4,7680]")] == [("network",), ("sort",)]


@pytest.mark.parametrize("name", ["timings.tsv.gz", "other.tsv"])
def test_fit_reorders_the_class_of_a_timed_call(run, table, name):
    replace_line(table, "sort\t4\t7680\t", "sort\t4\t7680\t-\tsort,block\tsort,block")
    path = table.with_name(name)
    routes.write_timings(path, [("sort f32[5,8000]", {"block": 1e-6, "sort": 3e-6})], "Made up.")
    run("fit", *[path] * (name == "other.tsv"))
    orders = routes.read_table()[routes.shape_of("sort f32[4,7680]")]
    assert orders == [("sort", "block"), ("block", "sort")]


@pytest.mark.parametrize(
    "line",
    [
        "sort f32[5,8000]\t1",
        "sort f32[5,8000]\t-\t-\tfast\t-\t-\t3",
        "sort f32[5,8000]\t-\t-\t0\t-\t-\t3",
        "sort i8[5,8000]\t-\t-\t1\t-\t-\t3",
    ],
)
def test_fit_names_a_bad_line_of_timings(run, tmp_path, line):
    (tmp_path / "bad.tsv").write_text(f"# Made up.\n{line}\n")
    with pytest.raises(SystemExit, match=r"bad\.tsv:2: "):
        run("fit", tmp_path / "bad.tsv")


def test_measure_writes_timings_beside_the_table(run, table):
    survey = table.with_name("survey")
    survey.write_text("#!/bin/sh\nsed 's#|.*#|typical|cuda/block=1.234e-06 cuda/sort=0.002 #'\n")
    survey.chmod(0o755)
    run("measure", "--count=3", "--note=Made up.", survey=survey)
    path = table.with_name("timings.tsv.gz")
    lines = gzip.decompress(path.read_bytes()).decode().splitlines()
    assert lines[0].endswith("--seed 0 --count 3`. Made up.")
    assert lines[-1].endswith("\t-\t-\t1.234\t-\t-\t2000")
    drawn = [line for dtype in ("bf16", "f32") for line in routes.drawn(0, 3, dtype)]
    times = pytest.approx({"block": 1.234e-6, "sort": 2e-3})
    assert routes.read_timings(path) == [(line.partition("|")[0], times) for line in drawn]


def test_the_survey_prints_a_class_and_times():
    case = "sort f32[5,8000]"
    printed = subprocess.check_output(
        [SURVEY, "cpu", "f32"], input=f"{case}|cpu/portable\n", text=True
    )
    spelled, typical, times = printed.split("|")
    assert (spelled, typical) == (case, "f32[4,7680]")
    assert float(times.removeprefix("cpu/portable=")) > 0


def test_the_drawn_calls_are_seeded_and_valid():
    lines = list(routes.drawn(0, 300, "bf16"))
    assert lines == list(routes.drawn(0, 300, "bf16")) != list(routes.drawn(1, 300, "bf16"))
    bare = "".join(f"{line.partition('|')[0]}\n" for line in lines)
    printed = subprocess.check_output([SURVEY, "cpu", "bf16"], input=bare, text=True)
    assert len(printed.splitlines()) == 300


@pytest.mark.release
def test_the_table_is_what_its_timings_give(monkeypatch, tmp_path):
    table, timings = routes.TABLE, routes.TABLE.with_name("timings.tsv.gz")
    copy = tmp_path / table.name
    copy.write_text(table.read_text())
    monkeypatch.setattr(routes, "TABLE", copy)
    monkeypatch.setattr(
        sys, "argv", ["routes", "fit", str(timings), "--survey", str(BUILD / "bin" / "survey")]
    )
    routes.main()
    assert copy.read_text() == table.read_text()
