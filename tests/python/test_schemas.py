"""The schemas for editors take what opdock takes, and have the keys that it has."""

import json
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml

import opdock

ROOT = Path(__file__).parents[2]


def schema(name):
    return json.loads((ROOT / "configs" / "schemas" / f"{name}.json").read_text())


def valid(name, text):
    return jsonschema.Draft7Validator(schema(name)).is_valid(yaml.safe_load(text))


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/*.yaml")), ids=lambda path: path.name)
def test_the_example_configs_are_valid(path):
    assert valid("config", path.read_text())


def test_the_plugins_manifests_are_valid():
    paths = [plugin["manifest"] for plugin in opdock.list()["plugins"]]
    assert paths
    assert all(valid("manifest", Path(path).read_text()) for path in paths)


def test_what_tune_writes_is_valid_and_its_times_are_numbers(tmp_path):
    path = tmp_path / "tuned.yaml"
    command = [sys.executable, "-m", "opdock", "tune", "--quick", "-o", path, "sort f32[9]"]
    subprocess.run(command, check=True, cwd=Path(opdock.__file__).parents[1], capture_output=True)
    assert valid("profile", path.read_text())
    (route,) = yaml.safe_load(path.read_text())["devices"][0]["routes"]
    assert all(seconds > 0 for seconds in route["seconds"].values())


@pytest.mark.parametrize(
    "text",
    [
        "",
        "{config: '1', device: cpu, plugins: {probe: 'On', probe_seconds: 1e3, deny: [a, b@1]}}",
        "rules: {match: {dtype: bf16, op: [lt]}, prefer: cpu}",
        "config: 2",
        "plugin: {}",
        "plugins: {probe: maybe}",
        "plugins: {probe_seconds: 0}",
        "plugins: {allow: [cpu@0.*, 'acme/f*@1.4.*'], require: cpu@0.*}",
        "plugins: {allow: }",
        f"plugins: {{sha256: {{a: {'aB' * 32}, b@1.*: [{'cd' * 32}]}}}}",
        f"plugins: {{sha256: {{a/b: {'ab' * 32}}}}}",
        "plugins: {sha256: {a: abc}}",
        "plugins: {sha256: {a: []}}",
        "rules: {match: {dtype: f8e4m3}}",
        "fallback: gpu",
        "flags: {threads: 1}",
        "flags: {cpu.threads: [1]}",
        "device: [[cpu]]",
        "rules: [{match: {dtype: float}}]",
        "rules: [{match: {ops: lt}}]",
        "rules: [{use: [a, b]}]",
    ],
)
def test_the_schema_and_the_library_agree_on_a_config(text, tmp_path):
    path = tmp_path / "site.yaml"
    path.write_text(text)
    try:
        opdock.Context(path)
        taken = True
    except opdock.SettingError:
        taken = False
    assert valid("config", text) == taken


def keys_in(part):
    if isinstance(part, dict):
        return set(part.get("properties", ())).union(*map(keys_in, part.values()))
    return set().union(*map(keys_in, part)) if isinstance(part, list) else set()


def keys_read_by(source, tables=r"\w*keys"):
    text = (ROOT / "core" / "src" / source).read_text()
    lists = re.findall(rf"const (?:{tables})\[\] = \{{(.*?)\}}", text, re.DOTALL)
    return set(re.findall(r'"(\w+)"', " ".join(lists)))


def test_the_schemas_have_the_librarys_keys():
    assert keys_in(schema("config")) == keys_read_by("config/config.c") | keys_read_by(
        "config/rules.c"
    )
    assert keys_in(schema("profile")) == keys_read_by("config/profile.c")
    assert keys_in(schema("manifest")) == keys_read_by("plugin/manifest.c") | keys_read_by(
        "config/rules.c", "keys|manifest_keys"
    )
