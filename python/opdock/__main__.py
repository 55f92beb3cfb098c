"""Runs the opdock command, which is installed inside the package."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from ._entry_points import on_search_path


def main() -> NoReturn:
    # Python ignores these, and the command would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    with on_search_path():
        os.execv(Path(__file__).parent / "bin" / "opdock", ["opdock", *sys.argv[1:]])


if __name__ == "__main__":
    main()
