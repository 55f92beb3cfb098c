"""Every example in the manual runs, its links lead somewhere, and what is generated is current.
guide_test.sh follows the guide."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import BUILD
from pages import devices, figures

import opdock

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCKS = [
    (page.name, language, text)
    for page in PAGES
    for language, text in re.findall(r"^```(.*)\n((?s:.*?))^```", page.read_text(), re.MULTILINE)
    if page.name != "guide.md"
]
KINDS = {device["name"].partition(":")[0] for device in opdock.list()["devices"]}


def blocks(language):
    found = [pytest.param(text, id=page) for page, own, text in BLOCKS if own == language]
    assert found
    return pytest.mark.parametrize("text", found)


def test_no_example_is_of_a_kind_that_goes_untested():
    tested = {"python", "c", "sh", "yaml", "text", "mermaid"}
    assert {language for _, language, _ in BLOCKS} == tested


@blocks("python")
def test_a_python_example_runs(text):
    exec(text, {})


HOST = """
#include <opdock/ops.h>
#define MATRIX(elements, type, columns) \\
    {elements, opdock_device_describe(device)->place, 2, opdock_dtype_of(type), \\
     (int64_t[]){1, columns}, NULL, 0}
int main(void) {
    const opdock_api *api = opdock_get_api(OPDOCK_ABI);
    opdock_context *context;
    opdock_device *device;
    opdock_ops ops;
    if (api->open(NULL, &context) || api->device_open(context, "cpu", &device) ||
        opdock_ops_find(api, context, &ops))
        return 2;
    uint8_t levels[32] = {3, 5};
    float factor = 0.5F, inputs[32] = {2, 4}, product = 0;
    opdock_tensor values = MATRIX(levels, OPDOCK_U8, 32), scale = MATRIX(&factor, OPDOCK_F32, 1);
    opdock_tensor x = MATRIX(inputs, OPDOCK_F32, 32), y = MATRIX(&product, OPDOCK_F32, 1);
    EXAMPLE
    return product != 13;
}
"""


@blocks("c")
def test_the_c_example_packs_and_multiplies(text, tmp_path):
    (tmp_path / "host.c").write_text(HOST.replace("EXAMPLE", text))
    words = [f"-I{ROOT}/core/include", f"-I{BUILD}/include", f"-L{BUILD}/lib", "-lopdock"]
    words += [f"-Wl,-rpath,{BUILD}/lib", "-std=c11", "-Wall", "-Werror"]
    subprocess.run(["cc", "host.c", *words], cwd=tmp_path, check=True)
    subprocess.run([tmp_path / "a.out"], check=True)


@blocks("sh")
def test_a_shell_example_runs(text, tmp_path):
    """In a folder that looks like a built checkout, with the files that the pages name."""
    if "--device xpu" in text and "xpu" not in KINDS:
        pytest.skip("no OpenCL device")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "build").mkdir()
    (tmp_path / "build" / "cmake_install.cmake").symlink_to(BUILD / "cmake_install.cmake")
    for name in "abx":
        np.save(tmp_path / name, np.linspace(0, 1, 16, dtype=np.float32))
    program = "import numpy, opdock; opdock.topk(numpy.zeros((512, 8192), 'f'), 32)"
    (tmp_path / "your-program").write_text(f'#!/bin/sh\nexec "{sys.executable}" -c "{program}"')
    (tmp_path / "your-program").chmod(0o755)
    environment = os.environ | {"PATH": f"{BUILD / 'bin'}:{os.environ['PATH']}"}
    subprocess.run(["bash", "-euc", text], cwd=tmp_path, env=environment, check=True, umask=0o022)


def listed(config):
    words = [BUILD / "bin" / "opdock", "list", "--json", "--config", config]
    return subprocess.run(words, capture_output=True, text=True)


@blocks("yaml")
def test_a_yaml_example_is_read_whole(text, tmp_path):
    (tmp_path / "vendor").mkdir()
    kind = text.partition(":")[0]
    name, config = {
        "config": ("site.yaml", text),
        "manifest": ("vendor/acme.yaml", "plugins: {paths: vendor}"),
        "profile": ("profile.yaml", "profile: profile.yaml"),
    }[kind]
    (tmp_path / "site.yaml").write_text(config)
    (tmp_path / name).write_text(text if "cuda" in KINDS else text.replace("e: [cuda]", "e: [cpu]"))
    (tmp_path / name).chmod(0o644)
    ended = listed(tmp_path / "site.yaml")
    assert ended.returncode == 0, ended.stderr
    listing = json.loads(ended.stdout)
    assert not [warning for warning in listing["warnings"] if "unknown" in warning]
    if kind == "manifest":
        assert ("acme", "1.4.0") in [(each["name"], each["version"]) for each in listing["plugins"]]


@blocks("text")
def test_the_case_list_expands_as_its_comments_say(text, tmp_path):
    """In place of that of the vendor's example."""
    prefix, source, build = (tmp_path / name for name in ("prefix", "vendor", "build"))
    subprocess.run(["cp", "-r", ROOT / "examples" / "vendor", source], check=True)
    (source / "gelu.cases").write_text(text)
    for words in (
        ["--install", BUILD, "--prefix", prefix],
        ["-S", source, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}", "-DCMAKE_CUDA_COMPILER="],
        ["--build", build],
    ):
        subprocess.run(["cmake", *words], check=True, umask=0o022)
    words = [prefix / "bin" / "opdock", "bench", "--list", "--device", "cpu", "acme.gelu"]
    printed = subprocess.check_output(words, env=os.environ | {"OPDOCK_PLUGIN_PATH": str(build)})
    assert printed.decode().splitlines() == ["acme.gelu f16[2^25]", "acme.gelu f32[2^25]"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```", "", page.read_text())
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_pages_and_the_chart_show_the_figures_of_the_data_file():
    stale = [path.name for path, text in figures.generate().items() if text != path.read_text()]
    assert not stale, "run: PYTHONPATH=scripts python -m pages.figures"


def figure_table(rows):
    entry = {"hardware": "cpu", "command": "bench", "columns": "case | a | b", "rows": rows}
    return figures.Table.parse("sample", entry, {"cpu": "a CPU"})


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ({"columns": ["a"]}, ("0.90", "1,200")),
        ({"columns": ["b"]}, ("3", "40")),
        ({"columns": ["a", "b"], "rows": "small"}, ("0.90", "12")),
        ({"columns": ["a", "b"], "fastest_peer": True}, ("0.90", "40")),
    ],
)
def test_a_range_spans_the_cells_that_it_selects(source, expected):
    table = figure_table("small 7 | 0.90 / 12 | 3 (0.1 ms)\nlarge 9999 | 1,200 | 40%")
    assert figures.span({"sample": table}, [{"table": "sample", **source}]) == expected


def test_a_mistake_in_the_data_file_names_its_table():
    with pytest.raises(ValueError, match="sample: row short has 2 cells, not 3"):
        figure_table("short | 1")
    tables = {"sample": figure_table("small | 1 | 2")}
    with pytest.raises(ValueError, match="sample: no columns"):
        figures.span(tables, [{"table": "sample", "columns": ["c"]}])
    with pytest.raises(ValueError, match="sample: a range selects no figure"):
        figures.span(tables, [{"table": "sample", "columns": ["a"], "rows": "large"}])


@pytest.mark.parametrize("kind", ["cpu", "cuda", "xpu"])
def test_the_table_of_a_device_is_its_plugins(kind):
    if kind not in KINDS:
        pytest.skip(f"no {kind} device")
    page = devices.PAGE.read_text()
    assert f"\n## {kind}\n" in page
    assert devices.updated(page, devices.Engine(BUILD / "lib" / "libopdock.so"), kind) == page
