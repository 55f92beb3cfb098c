"""The tarball and the .deb, unpacked anywhere."""

import json
import os
import shutil
import subprocess

import pytest
from conftest import BUILD

import opdock


def call(*words):
    environment = {name: value for name, value in os.environ.items() if name != "LD_LIBRARY_PATH"}
    return subprocess.check_output(words, env=environment, text=True, umask=0o022)


def package(generator, folder, pattern):
    call("cpack", "--config", BUILD / "CPackConfig.cmake", "-G", generator, "-B", folder)
    (made,) = folder.glob(pattern)
    return made


def assert_works(prefix):
    command = prefix / "bin" / "opdock"
    assert call(command, "--version").startswith(f"opdock {opdock.__version__} ")
    assert json.loads(call(command, "check", "--device", "cpu", "--json", "sort f32[99]"))["passed"]
    assert f"{prefix}/lib/opdock/plugins/cpu.yaml" in call(command, "list")
    assert (prefix / "share" / "man" / "man1" / "opdock.1").is_file()


@pytest.mark.release
def test_the_tarball_works_wherever_it_lands_and_carries_libyaml(tmp_path):
    prefix = tmp_path / "moved here"
    prefix.mkdir()
    call("tar", "-xf", package("TGZ", tmp_path, "*.tar.gz"), "-C", prefix, "--strip-components=1")
    assert_works(prefix)
    for program in ("bin/opdock", "lib/libopdock.so.0", "lib/opdock/opdock-probe"):
        assert f"libyaml-0.so.2 => {prefix}" in call("ldd", prefix / program)


@pytest.mark.release
@pytest.mark.skipif(not shutil.which("dpkg-deb"), reason="no dpkg")
def test_the_deb_depends_on_libyaml_and_does_not_replace_it(tmp_path):
    deb = package("DEB", tmp_path, "*.deb")
    call("dpkg-deb", "--extract", deb, tmp_path / "root")
    assert_works(tmp_path / "root" / "usr")
    assert "libyaml-0-2" in call("dpkg-deb", "--field", deb, "Depends")
    assert not list((tmp_path / "root").rglob("libyaml*"))


def test_nothing_built_looks_for_libraries_in_the_working_directory():
    for path in (BUILD / "bin" / "opdock", *(BUILD / "lib").rglob("*opdock*.so")):
        for line in call("readelf", "--dynamic", path).splitlines():
            if "RUNPATH" in line:
                assert all(line.partition("[")[2].rstrip("]").split(":")), path
