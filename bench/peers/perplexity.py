"""A model's perplexity on a text, in bf16 and with each of opdock.transformers' options."""

import argparse
import math
from pathlib import Path
from typing import Any

import torch
from transformers import AutoTokenizer

from opdock.transformers import accelerate

from . import models

_WAYS: list[dict[str, str]] = [
    {},
    {"kv_cache": "fp8"},
    *({"weights": kind} for kind in ("int8", "fp8", "int4")),
]


def perplexity(model: Any, windows: Any) -> float:
    with torch.no_grad():
        losses = [float(model(each[None], labels=each[None]).loss) for each in windows]
    return math.exp(sum(losses) / len(losses))


def main() -> None:
    parser = argparse.ArgumentParser("python -m peers.perplexity", description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--model", default=models.SMALL)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--window", type=int, default=1024, help="tokens, each scored by itself")
    parser.add_argument("--windows", type=int, default=16, help="from the start of the text")
    options = parser.parse_args()
    try:
        text = options.text.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        parser.error(f"{options.text}: {error}")
    tokens = AutoTokenizer.from_pretrained(options.model)(text, verbose=False)["input_ids"]
    count = min(options.windows, len(tokens) // max(options.window, 1))
    if options.window < 2 or count < 1:
        parser.error(f"{len(tokens)} tokens make no window of {options.window}")
    windows = torch.tensor(tokens[: count * options.window], device=options.device).view(count, -1)
    for way in (None, *_WAYS):
        model = models.load(options.model, options.device, torch.bfloat16)
        if way is not None:
            accelerate(model, **way)
        name = "transformers" if way is None else f"opdock {way or ''}"
        print(f"{name:30} {perplexity(model, windows):8.3f}", flush=True)


if __name__ == "__main__":
    main()
