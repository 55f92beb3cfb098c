import os
from pathlib import Path

import pytest
from arrays import BACKENDS
from devices import Device
from hypothesis import HealthCheck, settings

import opdock

os.umask(0o022)  # or opdock might refuse the files that tests write
# Or JAX would take most of a GPU's memory from the other libraries.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# Or ranks that are streams might share a queue, and wait for each other.
os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")
# Or PoCL would compile each kernel a second time, for its group size.
os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
os.environ["PYTHONPATH"] = str(Path(opdock.__file__).parents[1])  # for child processes
BUILD = Path(opdock.__file__).parents[2]
# Compiled kernels are kept where the C tests keep theirs, and apart from the user's own.
USER_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
os.environ["XDG_CACHE_HOME"] = str(USER_CACHE / "opdock-dev" / "tests")
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

FAKES = BUILD / "tests" / "fakes"


@pytest.fixture(scope="session", params=BACKENDS, ids=str)
def backend(request):
    request.param.require()
    return request.param


@pytest.fixture(params=["cpu", "cuda", "xpu"])
def target(request):
    device = Device(request.param)
    device.require()
    return device


@pytest.fixture
def with_fake(tmp_path):
    """Opens a context that has one of the fake plugins, and any more lines of config."""

    def open_context(name, manifest, config=""):
        (tmp_path / f"{name}.yaml").write_text(
            f'manifest: 1\nname: {name}\nversion: 1.0.0\nabi: "1.0"\n'
            f"library: {FAKES / name}.so\n{manifest}\n"
        )
        (tmp_path / f"{name}.yaml").chmod(0o644)
        (tmp_path / "site.config").write_text(f"config: 1\nplugins: {{paths: [.]}}\n{config}\n")
        return opdock.Context(config=tmp_path / "site.config")

    return open_context


@pytest.fixture
def toy(with_fake):
    """See tests/fakes/toy.h."""
    return with_fake("toy", "devices: toy\nprovides: [toy, cpu]")


@pytest.fixture
def unwrapped():
    """Undoes what `enable(shim=False)` does for good, so that other tests meet plain PyTorch."""
    import torch

    from opdock.torch import _wrappers

    functions = {name: getattr(torch, name) for name in _wrappers.OPS}
    yield
    for name, function in functions.items():
        setattr(torch, name, function)
        if name in vars(torch.Tensor):
            delattr(torch.Tensor, name)
    _wrappers._install.cache_clear()
