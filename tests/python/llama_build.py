"""Where the build of llama.cpp is that the ggml backend was built for."""

import re
from pathlib import Path

import pytest
from conftest import BUILD

BACKEND = BUILD / "lib" / "libggml-opdock.so"
LOGITS = BUILD / "tests" / "llama_logits"
SOURCE = Path(re.search("OPDOCK_GGML_SOURCE:PATH=(.*)", (BUILD / "CMakeCache.txt").read_text())[1])
BIN = SOURCE.parent / "build" / "bin"
needs_llama = pytest.mark.skipif(not LOGITS.exists(), reason="no llama.cpp: see scripts/test")
