"""Generates text with a Hugging Face model on opdock, and checks it against PyTorch alone.

python generate.py [PROMPT] [--model NAME] [--device cuda]
"""

import argparse
import json
import sys
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import opdock

PROMPT = "The quickest way from the harbour to the old town, if you do not mind some steps, is"


def main() -> None:
    parser = argparse.ArgumentParser(description="Generates text on opdock.")
    parser.add_argument("prompt", nargs="?", default=PROMPT)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="on the hub, or a folder")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--always", action="store_true", help="leave no small call to PyTorch")
    options = parser.parse_args()
    tokenizer: Any = AutoTokenizer.from_pretrained(options.model)
    model: Any = AutoModelForCausalLM.from_pretrained(options.model).to(options.device)
    prompt = tokenizer(options.prompt or tokenizer.eos_token, return_tensors="pt").to(model.device)

    def generate(**how: Any) -> list[int]:
        torch.manual_seed(0)
        how |= {"max_new_tokens": options.tokens, "pad_token_id": tokenizer.eos_token_id}
        return list(model.generate(**prompt, **how)[0].tolist())

    expected = generate(do_sample=False)
    with opdock.torch.enable(always=options.always):  # the one line that a program needs
        greedy = generate(do_sample=False)
        sampled = generate(do_sample=True, top_k=50)

    print(f"greedy: {tokenizer.decode(greedy)!r}\nfrom the top 50: {tokenizer.decode(sampled)!r}")
    print(json.dumps(opdock.torch.stats()))
    if greedy != expected:
        sys.exit(f"without opdock it is {tokenizer.decode(expected)!r}")
    print(f"the {len(greedy)} greedy tokens are the same without opdock")


if __name__ == "__main__":
    main()
