"""A vendor's plugin in the system's folders, which the tests see only in a private mount namespace,
and one that is built with pkg-config. test_package.py has the vendor's wheel."""

import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import BUILD, FAKES

VENDOR = Path(__file__).parents[2] / "examples" / "vendor"
OPDOCK = BUILD / "bin" / "opdock"
SYSTEM_FOLDERS = ["etc/opdock/plugins", "usr/local/lib/opdock/plugins", "usr/lib/opdock/plugins"]


def call(*words, **options):
    return subprocess.check_output(words, text=True, umask=0o022, **options)


def with_root(root, *words):
    """Runs a command that sees the folders of `root` laid, read-only, over the machine's."""
    mounts = " && ".join(
        shlex.join(["mount", "-t", "overlay", "-o", f"lowerdir={top}:/{top.name}", "none"])
        + f" /{top.name}"
        for top in (root / "etc", root / "usr")
        if top.is_dir()
    )
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    if not shutil.which("unshare") or subprocess.run([*private, mounts]).returncode:
        pytest.skip("no private mount namespace")
    return call(*private, f'{mounts} && exec "$@"', "sh", *words)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    call("cmake", "--install", BUILD, "--prefix", prefix)
    return prefix


def test_the_system_folders_are_searched_last_and_in_order(tmp_path):
    """Their modes do not count, as nobody can write to that mount."""
    for version, folder in enumerate(SYSTEM_FOLDERS):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder).chmod(0o777)
        (tmp_path / folder / "sound.yaml").write_text(
            f"{{manifest: 1, name: sound, version: {version}, abi: 1.0,"
            f" library: '{FAKES / 'sound.so'}'}}"
        )
    plugins = json.loads(with_root(tmp_path, OPDOCK, "list", "--json"))["plugins"]
    assert plugins[0]["manifest"].startswith(str(BUILD.resolve()))
    assert [(each["manifest"], each["state"]) for each in plugins if each["name"] == "sound"] == [
        (f"/{folder}/sound.yaml", state)
        for folder, state in zip(SYSTEM_FOLDERS, ["loaded", "skipped", "skipped"], strict=True)
    ]


@pytest.mark.release
@pytest.mark.skipif(not shutil.which("dpkg-deb"), reason="no dpkg")
def test_a_vendors_deb_needs_only_to_be_installed(tmp_path, prefix):
    build, root = tmp_path / "build", tmp_path / "root"
    options = [f"-DCMAKE_PREFIX_PATH={prefix}", "-DCMAKE_CUDA_COMPILER="]
    call("cmake", "-S", VENDOR, "-B", build, *options)
    call("cmake", "--build", build)
    for project in (build, BUILD):
        call("cpack", "--config", project / "CPackConfig.cmake", "-G", "DEB", "-B", tmp_path)
    for pattern in ("opdock_*.deb", "acme-plugin_1.4.0_*.deb"):
        (deb,) = tmp_path.glob(pattern)
        call("dpkg-deb", "--extract", deb, root)
    for command in ("/usr/bin/opdock", prefix / "bin" / "opdock"):
        checked = json.loads(with_root(root, command, "check", "--json", "--plugin", "acme"))
        assert checked["passed"] > 0


def flags(prefix, package):
    environment = os.environ | {"PKG_CONFIG_PATH": str(prefix / "lib" / "pkgconfig")}
    return shlex.split(call("pkg-config", "--cflags", "--libs", package, env=environment))


def test_pkg_config_links_the_sdk_into_a_host(tmp_path, prefix):
    (tmp_path / "host.c").write_text(
        "#include <opdock/opdock.h>\n#include <opdock/sdk/clock.h>\n"
        "int main(void) { return !opdock_version() || opdock_now() <= 0; }\n"
    )
    call("cc", "host.c", *flags(prefix, "opdock"), f"-Wl,-rpath,{prefix}/lib", cwd=tmp_path)
    call(tmp_path / "a.out")


def test_pkg_config_builds_a_plugin_that_keeps_the_rules(tmp_path, prefix):
    (tmp_path / "gelu_cases.h").write_text('static const char gelu_cases[] = "[check]\\nf32[99]";')
    (tmp_path / "acme.yaml").write_text(
        "{manifest: 1, name: acme, version: 1, abi: 1.1, provides: cpu, library: acme.so}"
    )
    words = ["cc", "-shared", "-fPIC", "-I.", "-o", "acme.so", *VENDOR.glob("*.c")]
    call(*words, *flags(prefix, "opdock-sdk"), cwd=tmp_path)
    environment = os.environ | {"OPDOCK_PLUGIN_PATH": str(tmp_path)}
    checked = call(OPDOCK, "check", "--json", "--plugin", "acme", "acme.gelu", env=environment)
    assert json.loads(checked)["passed"] > 0
