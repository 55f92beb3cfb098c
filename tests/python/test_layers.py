"""The folders of a tree are layers: each uses only those before it, by #include and by symbol."""

import re
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).resolve().parents[2]
SOURCE_SUFFIXES = {".c", ".h", ".cpp", ".cu", ".cuh"}
INCLUDE = re.compile(r'^\s*#\s*include\s*[<"]([^>"]+)[>"]', re.MULTILINE)


class Layers(NamedTuple):
    folders: str  # lowest first
    top_files: str  # the files outside the folders, which together form the highest layer


TREES = {
    "core/src": Layers(
        "base config plugin device args route comm call context inspect", "api.c probe_main.c"
    ),
    "tools": Layers("common inspect run check bench tune", "main.c"),
}

# The SDK serves plugins, so it may use none of these.
HOST_HEADERS = {"opdock/opdock.h", "opdock/ops.h"}
ABOVE_SDK = ["ops", "plugins", "core/src", "tools"]


def sources(tree):
    return sorted(path for path in tree.rglob("*") if path.suffix in SOURCE_SUFFIXES)


def levels(tree, layers):
    """Maps each source file that belongs to a layer to that layer's position."""
    folders = layers.folders.split()
    found = {path: i for i, folder in enumerate(folders) for path in sources(tree / folder)}
    return found | {tree / name: len(folders) for name in layers.top_files.split()}


def includes(path, search_path):
    """Yields the name of each included header, and its file if it is on the search path."""
    for name in INCLUDE.findall(path.read_text()):
        files = (folder / name for folder in [path.parent, *search_path])
        yield name, next((file.resolve() for file in files if file.is_file()), None)


def stray_files(tree, layers):
    level = levels(tree, layers)
    return [str(path.relative_to(tree)) for path in sources(tree) if path not in level]


def upward_includes(tree, layers):
    level = levels(tree, layers)
    search_path = [tree, *(tree / folder for folder in layers.folders.split())]
    return [
        f"{path.relative_to(tree)} includes {header.relative_to(tree)}"
        for path in level
        for _, header in includes(path, search_path)
        if level.get(header, 0) > level[path]
    ]


def objects(source, root, build):
    """Finds the source's objects, which CMake keeps under the folder of its CMakeLists.txt."""
    relative = source.relative_to(root)
    return [
        path
        for folder in relative.parents
        for path in (build / folder).glob(f"CMakeFiles/*.dir/{relative.relative_to(folder)}.o")
    ]


def symbols(paths, which):
    command = ["nm", "--extern-only", "--portability", which, *paths]
    lines = subprocess.check_output(command, text=True).splitlines()
    return sorted({line.split()[0] for line in lines if line and not line.endswith(":")})


def upward_symbols(tree, layers, root, build):
    level = levels(tree, layers)
    built = {path: objects(path, root, build) for path in level if path.suffix == ".c"}
    missing = [f"{path.relative_to(tree)} is not built" for path in built if not built[path]]
    if missing:
        return missing
    # Should two programs define one name, the lowest definition counts.
    highest_first = sorted(built, key=level.get, reverse=True)
    owner = {
        name: path for path in highest_first for name in symbols(built[path], "--defined-only")
    }
    return [
        f"{path.relative_to(tree)} uses {name} of {owner[name].relative_to(tree)}"
        for path in built
        for name in symbols(built[path], "--undefined-only")
        if name in owner and level[owner[name]] > level[path]
    ]


def sdk_violations(root):
    above = [root / name for name in ABOVE_SDK]
    search_path = [root / "sdk/include", root / "core/include", root / "ops/include", root, *above]
    return [
        f"{path.relative_to(root)} includes {name}"
        for path in sources(root / "sdk")
        for name, header in includes(path, search_path)
        if name in HOST_HEADERS or (header and any(map(header.is_relative_to, above)))
    ]


@pytest.mark.parametrize("tree", TREES)
def test_every_file_is_in_a_layer(tree):
    assert stray_files(ROOT / tree, TREES[tree]) == []
    assert [name for name in TREES[tree].folders.split() if not sources(ROOT / tree / name)] == []


@pytest.mark.parametrize("tree", TREES)
def test_no_file_includes_a_later_layer(tree):
    assert upward_includes(ROOT / tree, TREES[tree]) == []


@pytest.mark.parametrize("tree", TREES)
def test_no_object_uses_a_later_layer(tree):
    assert upward_symbols(ROOT / tree, TREES[tree], ROOT, ROOT / "build") == []


def test_the_sdk_includes_nothing_above_it():
    assert sdk_violations(ROOT) == []


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")


def test_the_layer_checks_can_fail(tmp_path):
    root = tmp_path.resolve()
    tree, build, layers = root / "lib/src", root / "build", Layers("low high", "main.c")
    files = {
        "low/low.h": "int low(void);",
        "low/low.c": '#include "low/low.h"\nint low(void) { return 0; }',
        "low/by_header.c": '#include "high/high.h"',
        "low/by_path.c": '#include "../high/high.h"',
        "low/by_symbol.c": "int high(void);\nint cheat(void) { return high(); }",
        "high/high.h": '#include "low/low.h"\nint high(void);',
        "high/high.c": '#include "high.h"\nint high(void) { return low(); }',
        "main.c": '#include "high/high.h"\nint main(void) { return high(); }',
        "loose.h": "",
        "other/other.h": "",
    }
    write_files(tree, files)
    assert stray_files(tree, layers) == ["loose.h", "other/other.h"]
    assert upward_includes(tree, layers) == [
        "low/by_header.c includes high/high.h",
        "low/by_path.c includes high/high.h",
    ]
    assert "low/low.c is not built" in upward_symbols(tree, layers, root, build)
    for source in tree.rglob("*.c"):
        output = build / "lib/CMakeFiles/lib.dir/src" / f"{source.relative_to(tree)}.o"
        output.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(["cc", "-c", "-I", tree, source, "-o", output], check=True)
    assert upward_symbols(tree, layers, root, build) == ["low/by_symbol.c uses high of high/high.c"]


def test_the_sdk_check_can_fail(tmp_path):
    root = tmp_path.resolve()
    files = {
        "core/include/opdock/plugin.h": "",
        "tools/tool.h": "",
        "sdk/src/good.c": "#include <opdock/plugin.h>\n#include <stdio.h>",
        "sdk/src/host.c": "#include <opdock/ops.h>",
        "sdk/src/tool.c": '#include "../../tools/tool.h"',
    }
    write_files(root, files)
    assert sdk_violations(root) == [
        "sdk/src/host.c includes opdock/ops.h",
        "sdk/src/tool.c includes ../../tools/tool.h",
    ]
