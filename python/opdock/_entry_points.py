"""Finds the plugins that pip installed: each entry point of the group `opdock.plugins` names a
package, whose folder holds manifests.

Nothing is imported from such a package, so the config decides whether any of its code runs. The
metadata is read directly, since importlib.metadata takes many times as long as opening a context.
"""

import contextlib
import importlib.util
import os
import sys
import threading
from collections.abc import Iterator

_HEADING = b"[opdock.plugins]"
_VARIABLE = "OPDOCK_PLUGIN_PATH"
_changing = threading.RLock()


def _distributions(site: str) -> list[str]:
    try:
        names = os.listdir(site)
    except (OSError, ValueError):
        return []
    return sorted(name for name in names if name.endswith((".dist-info", ".egg-info")))


def _packages(metadata: str) -> Iterator[str]:
    try:
        with open(f"{metadata}/entry_points.txt", "rb") as file:
            text = file.read()
    except OSError:
        return
    for line in map(bytes.strip, text.partition(_HEADING)[2].splitlines()):
        if line.startswith(b"["):
            return
        _, equals, value = line.partition(b"=")
        if equals and not line.startswith((b"#", b";")):
            yield os.fsdecode(value.partition(b"[")[0].strip())


def _folders(site: str, package: str) -> list[str]:
    """A folder that does not exist is given all the same, so that `list` warns of it."""
    top, *rest = (part.strip() for part in package.replace(":", ".").split("."))
    homes = [os.path.join(site, top)]
    if not os.path.isdir(homes[0]):  # as in an editable install
        with contextlib.suppress(Exception):  # from any package's import hook
            spec = importlib.util.find_spec(top)
            homes = list((spec and spec.submodule_search_locations) or homes)
    folders = [os.path.join(home, *rest) for home in homes]
    return [folder for folder in folders if os.path.isdir(folder)] or folders[:1]


def plugin_folders() -> list[str]:
    """Those that the variable can hold, in the order of sys.path."""
    sites = dict.fromkeys(site or "." for site in sys.path if isinstance(site, str))
    return [
        folder
        for site in sites
        for distribution in _distributions(site)
        for package in _packages(f"{site}/{distribution}")
        for folder in _folders(site, package)
        if ":" not in folder and "\0" not in folder
    ]


@contextlib.contextmanager
def on_search_path() -> Iterator[None]:
    """Puts the folders after the user's own in the variable, for the block only."""
    folders = plugin_folders()
    if not folders:
        yield
        return
    with _changing:
        users = os.environ.get(_VARIABLE)
        os.environ[_VARIABLE] = ":".join([users or "", *folders])
        try:
            yield
        finally:
            if users is None:
                del os.environ[_VARIABLE]
            else:
                os.environ[_VARIABLE] = users
