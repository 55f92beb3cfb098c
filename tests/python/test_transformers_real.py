"""A model with real weights, through pipelines, streamers and the example."""

import copy
import re
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
import transformers
from dropin import DEVICES
from huggingface_hub import snapshot_download
from peers.perplexity import perplexity
from tiny_models import assert_same_logits, assert_same_tokens, why

from opdock.transformers import accelerate

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROOT = Path(__file__).parents[2]
QUESTIONS = ["What is the capital of France?", "Name three colours that a rainbow has, in order."]


@pytest.fixture(scope="module")
def folder():
    try:
        return snapshot_download(NAME, allow_patterns=["*.json", "model.safetensors"])
    except OSError as error:
        pytest.skip(f"{NAME} cannot be downloaded: {error}")


@pytest.fixture(scope="module")
def tokenizer(folder):
    return transformers.AutoTokenizer.from_pretrained(folder, padding_side="left")


def load(folder, dtype=torch.bfloat16):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)


def chat(question):
    return [{"role": "user", "content": question}]


def asked(tokenizer, questions):
    options = {"add_generation_prompt": True, "padding": True, "return_tensors": "pt"}
    return tokenizer.apply_chat_template([*map(chat, questions)], **options)


@pytest.mark.parametrize("device", DEVICES)
def test_a_padded_batch_gives_transformers_logits_and_tokens(folder, tokenizer, device):
    plain = load(folder, torch.float32).to(device)
    fast, inputs = accelerate(copy.deepcopy(plain)), asked(tokenizer, QUESTIONS).to(device)
    assert_same_logits(plain, fast, inputs, tolerance=1e-3)
    tokens = assert_same_tokens(plain, fast, inputs, max_new_tokens=16)
    assert "Paris" in tokenizer.decode(tokens[0])


def test_a_pipeline_a_stop_string_and_a_streamer_in_a_thread_work(folder, tokenizer):
    model = accelerate(load(folder))
    pipeline = transformers.pipeline("text-generation", model, tokenizer=tokenizer, device="cpu")
    (result,) = pipeline(chat(QUESTIONS[0]), max_new_tokens=16, do_sample=False)
    assert "Paris" in result["generated_text"][-1]["content"] and why(model, "generate") is None

    streamer = transformers.TextIteratorStreamer(tokenizer, skip_prompt=True, timeout=60)
    options = {"streamer": streamer, "stop_strings": "Paris", "tokenizer": tokenizer}
    options |= {"max_new_tokens": 30, **asked(tokenizer, QUESTIONS[:1])}
    thread = threading.Thread(target=model.generate, kwargs=options)
    thread.start()
    assert "".join(streamer).endswith("Paris")
    thread.join()
    assert why(model, "generate") is None


def test_quantising_costs_little_perplexity(folder, tokenizer):
    text = " ".join((ROOT / "LICENSE").read_text().split()[::-1])  # which no model has by heart
    window = torch.tensor(tokenizer(text)["input_ids"][:256])[None]
    right = perplexity(load(folder), window)
    for options, most in (
        ({"weights": "int8"}, 1.03),
        ({"weights": "fp8", "kv_cache": "fp8"}, 1.08),
        ({"weights": "int4"}, 1.6),
    ):
        assert 0.95 < perplexity(accelerate(load(folder), **options), window) / right < most


def test_the_chat_remembers_and_prints_its_speed(folder):
    words = [sys.executable, ROOT / "examples" / "torch" / "chat.py", "--model", folder]
    typed = "My name is Ada.\n\nWhat is my name?\n"
    printed = subprocess.check_output([*words, "--tokens", "24"], input=typed, text=True)
    _, second, _ = re.split(r"\(\d+ tokens, [\d.]+ a second\)", printed)
    assert "Ada" in second and "own loop" not in printed
