"""Plugins that a package brings through the entry-point group `opdock.plugins`."""

import json
import os
import subprocess
import sys

import pytest
from conftest import FAKES

import opdock


def put_plugin(folder, version="1.0.0"):
    folder.mkdir(parents=True)
    manifest = folder / "sound.yaml"
    manifest.write_text(
        f"{{manifest: 1, name: sound, version: {version}, abi: 1.0, provides: cpu,"
        f" library: '{FAKES / 'sound.so'}'}}"
    )
    for path in (folder, manifest):
        path.chmod(0o755)


def put_metadata(site, name, text):
    (site / f"{name}-1.0.dist-info").mkdir(parents=True)
    (site / f"{name}-1.0.dist-info" / "entry_points.txt").write_bytes(text)


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder on sys.path with a plugin in a package that must not be imported."""
    site = tmp_path / "site"
    put_plugin(site / "acme" / "plugins")
    (site / "acme" / "__init__.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(site)
    monkeypatch.delenv("OPDOCK_PLUGIN_PATH", raising=False)
    return site


def loaded(listing):
    return {each["name"]: each["version"] for each in listing["plugins"] if not each["reason"]}


@pytest.mark.parametrize(
    "text",
    [
        b"[opdock.plugins]\nacme = acme.plugins\n",
        b"[a]\r\nb=c\r\n[opdock.plugins]\r\n# d = e\r\nacme=acme:plugins [gpu]\r\n[f]\r\ng = h",
    ],
)
def test_a_context_finds_it_and_leaves_the_environment_alone(site, text):
    put_metadata(site, "acme", text)
    listing = opdock.Context().list()
    assert "sound" in loaded(listing)
    assert listing["warnings"] == []
    assert "OPDOCK_PLUGIN_PATH" not in os.environ


def test_the_command_finds_it(site, monkeypatch):
    put_metadata(site, "acme", b"[opdock.plugins]\nacme = acme.plugins")
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    printed = subprocess.check_output([sys.executable, "-m", "opdock", "list", "--json"])
    assert "sound" in loaded(json.loads(printed))


def test_the_package_may_lie_apart_from_its_metadata(site, tmp_path, monkeypatch):
    put_metadata(tmp_path / "editable", "acme", b"[opdock.plugins]\nacme = acme.plugins")
    monkeypatch.syspath_prepend(tmp_path / "editable")
    assert "sound" in loaded(opdock.Context().list())


def test_the_users_own_folders_come_first_and_the_config_may_ignore_both(
    site, tmp_path, monkeypatch
):
    put_metadata(site, "acme", b"[opdock.plugins]\nacme = acme.plugins")
    put_plugin(tmp_path / "own", "0.9")
    monkeypatch.setenv("OPDOCK_PLUGIN_PATH", str(tmp_path / "own"))
    assert loaded(opdock.Context().list())["sound"] == "0.9"
    assert os.environ["OPDOCK_PLUGIN_PATH"] == str(tmp_path / "own")
    (tmp_path / "site.yaml").write_text("environment: false")
    assert "sound" not in loaded(opdock.Context(tmp_path / "site.yaml").list())


@pytest.mark.parametrize(
    ("value", "warning"),
    [
        (b"gone", "gone: No such file"),
        (b"acme:get_folder", "get_folder: No such file"),
        (b"os", "os: No such file"),
        (b"\xff\xfe", "No such file"),
        (b"a\0b", None),
        (b"", None),
    ],
)
def test_a_broken_entry_point_harms_no_other(site, value, warning):
    put_metadata(site, "aaa", b"[opdock.plugins]\nnonsense\nbroken = " + value)
    put_metadata(site, "acme", b"[opdock.plugins]\nacme = acme.plugins")
    (site / "file-1.0.egg-info").touch()
    listing = opdock.Context().list()
    assert {"cpu", "sound"} <= set(loaded(listing))
    assert [warning in each for each in listing["warnings"]] == ([True] if warning else [])
