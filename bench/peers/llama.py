"""Times llama.cpp with opdock's backend and without, by `llama-bench`, on a model with random
weights. The runs take turns. It also compares their peak memory, and the time that they take to
start, load the model and decode one token. It needs GNU time."""

import argparse
import json
import os
import statistics
import subprocess
from pathlib import Path

import opdock

from . import gguf_models
from .models import SHAPES

_BACKEND = Path(opdock.__file__).parents[2] / "lib" / "libggml-opdock.so"


def _model(options: argparse.Namespace, kind: str) -> Path:
    path: Path = options.llama / "models" / f"{options.model}-{kind}.gguf"
    if path.exists():
        return path
    partial, shape = path.with_suffix(".partial"), SHAPES[options.model]
    if kind == "BF16":
        heads = {"num_attention_heads": 32, "head_dim": shape["hidden_size"] // 32}
        gguf_models.write(partial, heads | shape)
    else:
        words = [options.llama / "build/bin/llama-quantize", _model(options, "BF16"), partial, kind]
        subprocess.run(words, check=True, capture_output=True)
    return partial.rename(path)


def _bench(words: list[str], backend: Path | None) -> tuple[list[float], float, float]:
    """Gives each test's tokens a second, the seconds in all, and the host's peak memory in GB."""
    environment = {name: text for name, text in os.environ.items() if name != "GGML_BACKEND_PATH"}
    environment |= {"GGML_BACKEND_PATH": str(backend)} if backend else {}
    words = ["time", "--format", "%e %M", *words]
    ended = subprocess.run(words, env=environment, capture_output=True, text=True, check=False)
    if ended.returncode:
        raise SystemExit(f"{' '.join(words)} failed:\n{ended.stderr}")
    tests, (seconds, kib) = json.loads(ended.stdout), map(float, ended.stderr.split()[-2:])
    if backend and backend.stem.removeprefix("libggml-") not in tests[0]["backends"].lower():
        raise SystemExit(f"{backend} did not load")
    return [each["avg_ts"] for each in tests], seconds, kib * 1024e-9


def _measure(options: argparse.Namespace, kind: str, backend: Path | None) -> list[float]:
    words = [f"{options.llama}/build/bin/llama-bench", "-m", str(_model(options, kind))]
    words += f"-fa on -t {options.threads} -o json".split()
    words += ["--load-mode", options.load_mode] if options.load_mode else []
    once = ["-r", "1", "--no-warmup"]
    _, start, _ = _bench([*words, *once, "-p", "0", "-n", "1"], backend)
    words += ["-p", str(options.prompt), "-n", str(options.tokens)]
    # A GPU's first runs load kernels and capture graphs.
    rates, _, peak = _bench([*words, *(["-r", "20"] if options.peer else once)], backend)
    return [*rates, start, peak]


def main() -> None:
    parser = argparse.ArgumentParser("python -m peers.llama", description=__doc__)
    add = parser.add_argument
    add("llama", type=Path, help="what `scripts/llama llama-bench llama-quantize` prints")
    add("--peer", type=Path, help="llama.cpp's own backend for a GPU, such as libggml-cuda.so")
    add("--model", choices=SHAPES, default="1B")
    add("--types", nargs="+", default=["BF16", "Q8_0", "Q4_0", "Q4_K_M"])
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add("--prompt", type=int, default=512)
    add("--tokens", type=int, default=32)
    add("--load-mode", help="llama.cpp's, such as none, which reads the file and does not map it")
    add("--samples", type=int, default=3)
    options = parser.parse_args()
    if min(options.threads, options.prompt, options.tokens, options.samples) < 1:
        parser.error("each number must be positive")
    if not (options.llama / "build/bin/llama-bench").exists():
        parser.error(f"{options.llama} has no build/bin/llama-bench")
    for kind in options.types:
        runs = [
            _measure(options, kind, each) for each in [options.peer, _BACKEND] * options.samples
        ]
        theirs, ours = (map(statistics.median, zip(*runs[i::2], strict=True)) for i in (0, 1))
        units = "prompt tokens a second", "tokens a second", "s to start", "GB at the peak"
        print(f"{options.model} {kind}")
        for own, peer, unit in zip(ours, theirs, units, strict=True):
            print(f"    {own:9.2f} {unit:23} {own / peer:.2f}x llama.cpp's {peer:.2f}", flush=True)


if __name__ == "__main__":
    main()
