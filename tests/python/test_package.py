"""The sdist, the wheel and a git URL, each used from a clean environment outside the checkout.
The builds are unoptimised and have only the cpu plugin, to be quick."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import opdock

pytestmark = pytest.mark.release

ROOT = Path(__file__).parents[2]
ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if name not in ("PYTHONPATH", "LD_LIBRARY_PATH")
}
QUICK = [
    "-Ccmake.build-type=Debug",
    "-Ccmake.define.OPDOCK_CUDA=OFF",
    "-Ccmake.define.OPDOCK_XPU=OFF",
]


def call(*words, **options):
    return subprocess.check_output(words, env=ENVIRONMENT, text=True, umask=0o022, **options)


class Environment:
    """A new one, which has only what is required."""

    def __init__(self, home, *requirement):
        self.home = home
        call(sys.executable, "-m", "venv", "--without-pip", home)
        python = home / "bin" / "python"
        call(sys.executable, "-m", "pip", "--python", python, "install", "--quiet", *requirement)

    def __call__(self, program, *args):
        return call(self.home / "bin" / program, *args, cwd=self.home)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The checkout as it stands, committed."""
    copy = tmp_path_factory.mktemp("repository")
    listed = call("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@invalid"]
    for words in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "All"]):
        call("git", *words, cwd=copy)
    return copy


@pytest.fixture(scope="module")
def run(tmp_path_factory, repository):
    """`build` makes the sdist, and from that the wheel."""
    home = tmp_path_factory.mktemp("with space")
    call(sys.executable, "-m", "build", "--no-isolation", *QUICK, "-o", home, repository)
    assert (home / f"opdock-{opdock.__version__}.tar.gz").is_file()
    (wheel,) = home.glob("opdock-*-cp311-abi3-*.whl")
    return Environment(home, wheel)


def assert_does_its_job(run):
    program = """
import array, importlib.metadata, opdock
out = array.array("f", [0, 0])
opdock.lerp(out, array.array("f", [4, 8]), 0.25, out=out)
print(out.tolist(), importlib.metadata.version("opdock"), opdock.list()["plugins"][0]["manifest"])
print(*{line.split(None, 5)[-1] for line in open("/proc/self/maps") if "libyaml" in line}, end="")
"""
    result, libyaml = run("python", "-c", program).splitlines()
    assert result.startswith(f"[1.0, 2.0] {opdock.__version__} {run.home}")
    assert libyaml.startswith(str(run.home))
    (run.home / "site.yaml").write_text("plugins: {probe: true}")
    checked = run("opdock", "check", "--config", "site.yaml", "--json", "lt f16[99] 0.5")
    assert json.loads(checked)["passed"] > 0


def test_the_wheel_runs_with_its_own_plugins_and_libyaml(run):
    assert_does_its_job(run)


def test_the_wheels_shim_compiles(run, tmp_path):
    torch = pytest.importorskip("torch")
    program = f"""
import os, sys, opdock
os.environ["XDG_CACHE_HOME"] = {str(tmp_path)!r}
sys.path.append({str(Path(torch.__file__).parents[1])!r})
import torch
opdock.torch.enable(always=True, shim=True)
print(*(torch.arange(9).topk(2).indices.tolist() for _ in range(2)), opdock.torch.stats()["topk"])
"""
    assert run("python", "-c", program).startswith("[8, 7] [8, 7] {'opdock': 2,")


def test_a_git_url_installs_the_same(tmp_path, repository):
    assert_does_its_job(Environment(tmp_path, *QUICK, f"git+{repository.as_uri()}"))


def test_a_vendors_wheel_needs_only_pip_install(run, repository, tmp_path):
    """Its build and its user both get opdock's wheel as a dependency."""
    pip = [sys.executable, "-m", "pip", "--quiet"]
    call(*pip, "download", "--dest", tmp_path, "scikit-build-core")
    local = ["--no-index", "--find-links", tmp_path, "--find-links", run.home]
    vendor = ["-Ccmake.define.CMAKE_CUDA_COMPILER=", repository / "examples" / "vendor"]
    call(*pip, "wheel", *local, "--no-deps", "--wheel-dir", tmp_path, *vendor)
    assert list(tmp_path.glob("acme_plugin-1.4.0-py3-none-*.whl"))

    user = Environment(tmp_path / "user", *local, "acme-plugin")
    program = """
import array, opdock
x = array.array("f", [0, 1, -1])
opdock.call("acme.gelu", x, out=x)
print(x.tolist())
"""
    assert json.loads(user("python", "-c", program)) == pytest.approx([0, 0.841, -0.159], abs=1e-3)
    explained = json.loads(user("opdock", "explain", "--json", "lt f32[64] f32[64]"))
    assert explained["chosen"] == "acme/fast"
    user("opdock", "list", "--strict")
    call(*pip, "--python", user.home / "bin" / "python", "uninstall", "--yes", "acme-plugin")
    assert "acme/" not in user("opdock", "list", "--strict")


@pytest.mark.parametrize(
    "pattern",
    [
        "share/man/man1/opdock.1",
        "share/bash-completion/completions/opdock",
        "**/opdock-*.dist-info/licenses/LICENSE",
        "**/opdock/share/doc/opdock/libyaml-copyright",
        "**/opdock/torch/shim/shim.cpp",
    ],
)
def test_the_wheel_brings(run, pattern):
    assert list(run.home.glob(pattern))


def test_a_type_checker_sees_the_stubs(run):
    pytest.importorskip("mypy")
    program = """
import opdock
def use(a: opdock.Array) -> None:
    reveal_type(opdock.lt(0.5, opdock.lerp(a, a, 0.5)))
    opdock.Context(config=3)
"""
    mypy = [sys.executable, "-m", "mypy", "--python-executable", run.home / "bin" / "python"]
    ended = subprocess.run([*mypy, "-c", program], cwd=run.home, capture_output=True, text=True)
    assert 'Revealed type is "opdock._array.Array"' in ended.stdout
    assert "Found 1 error" in ended.stdout
