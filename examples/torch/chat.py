"""Chats with a Hugging Face model in the terminal, on opdock, and prints its tokens a second.

python chat.py [--model NAME] [--device cuda] [--weights int8]
"""

import argparse
import time
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, TextStreamer

import opdock


def answer(model: Any, tokenizer: Any, messages: list[dict[str, str]], most_tokens: int) -> str:
    inputs = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, return_tensors="pt"
    ).to(model.device)
    streamer = TextStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True)
    start = time.perf_counter()
    sequence = model.generate(**inputs, streamer=streamer, max_new_tokens=most_tokens)[0]
    seconds, tokens = time.perf_counter() - start, sequence[inputs["input_ids"].shape[1] :]
    print(f"({len(tokens)} tokens, {len(tokens) / seconds:.1f} a second)")
    return str(tokenizer.decode(tokens, skip_special_tokens=True))


def main() -> None:
    parser = argparse.ArgumentParser(description="Chats on opdock. Ctrl-D ends the chat.")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--weights", choices=["int8", "int4", "fp8"])
    parser.add_argument("--tokens", type=int, default=256, help="in an answer, at most")
    options = parser.parse_args()
    tokenizer: Any = AutoTokenizer.from_pretrained(options.model)
    model: Any = AutoModelForCausalLM.from_pretrained(options.model).to(options.device)
    opdock.transformers.accelerate(model, weights=options.weights)  # all that opdock needs
    if why := opdock.transformers.report(model)["generate"]["why"]:
        print(f"transformers' own loop will generate: {why}")

    messages = []
    try:
        while True:
            if question := input("> ").strip():
                messages.append({"role": "user", "content": question})
                reply = answer(model, tokenizer, messages, options.tokens)
                messages.append({"role": "assistant", "content": reply})
    except (EOFError, KeyboardInterrupt):
        print()


if __name__ == "__main__":
    main()
