"""The shim's file in the cache is loaded only if it is whole, and the user's own."""

import os

import pytest
from dropin import cache_with_shim, in_a_process

import opdock
from opdock.torch import _build


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Loads a stand-in for the shim, and says whether that had to be built."""
    compiler, log = tmp_path / "compiler", tmp_path / "log"
    compiler.write_text(
        f'#!/bin/sh\necho >>{log}\nwhile [ "$1" != -o ]; do shift; done\n'
        "echo 'int mark(void) { return 7; }' | cc -shared -fPIC -xc - -o \"$2\"\n"
    )
    compiler.chmod(0o700)
    monkeypatch.setenv("CXX", str(compiler))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def built(name="shim.so"):
        log.write_text("")
        assert _build.load(_build.cache_folder(), name).mark() == 7
        return bool(log.read_text())

    return built


def replace(path, data):
    """Not in place, as this process has it mapped."""
    path.unlink()
    path.write_bytes(data)
    path.chmod(0o700)


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    replace(path, data)


def link_elsewhere(path):
    path.symlink_to(path.rename(path.parents[1] / path.name))


def give_away(path):
    if os.geteuid():
        pytest.skip("only root can give a file away")
    os.chown(path, 65534, 65534)


HARMS = {
    "empty": lambda path: replace(path, b""),
    "cut short": lambda path: replace(path, path.read_bytes()[:2000]),
    "one bit": flip_a_bit,
    "another build": lambda path: path.with_name("other.so").replace(path),
    "writable": lambda path: path.chmod(0o666),
    "a link": link_elsewhere,
    "another user's": give_away,
}


@pytest.mark.parametrize("harm", HARMS)
def test_a_damaged_or_foreign_file_is_rebuilt(load, tmp_path, harm):
    assert [load(), load(), load("other.so")] == [True, False, True]
    HARMS[harm](tmp_path / "opdock" / "shim.so")
    assert [load(), load()] == [True, False]


def test_a_folder_that_others_can_write_is_closed_to_them(load, tmp_path):
    load()
    (tmp_path / "opdock").chmod(0o777)
    load()
    assert (tmp_path / "opdock").stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize(
    "harm", [lambda path: path.mkdir() or give_away(path), lambda path: path.touch()]
)
def test_without_a_folder_of_ones_own_it_is_built_each_time(load, tmp_path, harm):
    harm(tmp_path / "opdock")
    assert [load(), load()] == [True, True]
    assert not list(tmp_path.glob("opdock/*"))


@pytest.mark.parametrize("compiler", ["/absent/c++", "false", "true", "c++ '"])
def test_a_compiler_that_fails_is_an_error_that_leaves_nothing(tmp_path, monkeypatch, compiler):
    monkeypatch.setenv("CXX", compiler)
    with pytest.raises(opdock.Error, match=r"needs a C\+\+20 compiler"):
        _build.load(tmp_path, "shim.so")
    assert not list(tmp_path.iterdir())


def test_without_a_compiler_enable_warns_once_and_runs_what_it_can(tmp_path):
    program = """
import opdock, torch
for _ in range(2):
    print(opdock.torch.enable())
try:
    opdock.torch.enable(shim=True)
except opdock.Error as error:
    print(error)
"""
    ended = in_a_process(program, CXX=tmp_path / "absent", XDG_CACHE_HOME=cache_with_shim(tmp_path))
    assert ended.stdout.startswith(
        "<opdock.torch runs topk, sort, argsort>\n" * 2 + "the shim needs"
    )
    assert ended.stderr.count("RuntimeWarning: opdock runs only large calls of topk") == 1
