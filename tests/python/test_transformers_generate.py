"""Each option of `generate` is obeyed, by opdock's loop or by transformers'."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers
from dropin import DEVICES
from tiny_models import VOCABULARY, assert_same_tokens, cache_of, pair, prompts, why

import opdock
from opdock.transformers._queues import HostQueue

on_devices = pytest.mark.parametrize("device", DEVICES)


def greedy(model, inputs, count=12):
    return model.generate(**inputs, max_new_tokens=count)[:, -count:].tolist()


@on_devices
@pytest.mark.parametrize("name", ["llama", "gemma3"])
def test_long_prompts_and_answers_outgrow_the_first_pages(name, device):
    plain, fast = pair(name, device)
    inputs = prompts(250, 130, 190, 249, device=device)
    assert_same_tokens(plain, fast, inputs, max_new_tokens=135)
    assert_same_tokens(plain, fast, prompts(5, 6, 7, 8, device=device))


@on_devices
def test_prompts_longer_than_a_pass_are_cut_anywhere(device):
    plain, fast = pair("mistral", device, attention="sdpa")
    assert_same_tokens(plain, fast, prompts(1500, 1400, 3, 1500, device=device), max_new_tokens=3)
    for size in (1, 2, 5):
        assert_same_tokens(plain, fast, prompts(11, 2, 7, device=device), prefill_chunk_size=size)


@on_devices
@pytest.mark.parametrize("name", ["gemma2", "qwen3_moe"])
def test_short_prompts_that_are_padded_alike_each_get_their_own_tokens(name, device, monkeypatch):
    monkeypatch.setattr(HostQueue, "padding", 32)
    plain, fast = pair(name, device)
    for lengths in ((1,), (32,), (9,), (30,), (9, 20), (1, 1), (16, 16), (33, 2)):
        assert_same_tokens(plain, fast, prompts(*lengths, device=device), max_new_tokens=3)


@on_devices
@pytest.mark.parametrize("lengths", [(7,), (7, 3, 5)])
def test_end_tokens_stop_their_rows(lengths, device):
    plain, fast = pair("llama", device)
    inputs = prompts(*lengths, device=device)
    ends = [row[3 + 2 * i] for i, row in enumerate(greedy(plain, inputs))]
    ended = assert_same_tokens(plain, fast, inputs, eos_token_id=[*ends, VOCABULARY + 5])
    assert ended.shape[1] < 7 + 12
    held = assert_same_tokens(plain, fast, inputs, eos_token_id=ends, min_new_tokens=6)
    assert not torch.isin(held[:, 7:13], torch.tensor(ends, device=device)).any()
    for least in (10, 11):
        assert_same_tokens(plain, fast, inputs, eos_token_id=ends, min_length=least)
    assert_same_tokens(plain, fast, inputs, eos_token_id=greedy(plain, inputs)[0][0])
    assert_same_tokens(plain, fast, inputs, max_new_tokens=1)


@on_devices
def test_the_cache_has_what_finished_rows_were_padded_with(device):
    models, inputs = pair("llama", device), prompts(7, 7, device=device)
    ends = [row[2 + 4 * i] for i, row in enumerate(greedy(models[0], inputs))]
    options = {"eos_token_id": ends, "max_new_tokens": 12, "return_dict_in_generate": True}
    right, got = (cache_of(each.generate(**inputs, **options)).layers[1].keys for each in models)
    torch.testing.assert_close(got, right, atol=2e-4, rtol=2e-4)


@on_devices
@pytest.mark.parametrize("penalty", [0.5, 1.7])
def test_the_repetition_penalty_counts_the_prompt_and_the_answer(penalty, device):
    plain, fast = pair("llama", device)
    for lengths in ((60, 40), (30, 50)):
        inputs = prompts(*lengths, device=device)
        got = assert_same_tokens(plain, fast, inputs, repetition_penalty=penalty, max_new_tokens=30)
        assert got[:, -30:].tolist() != greedy(plain, inputs, 30)


@on_devices
@pytest.mark.parametrize(
    "options",
    [
        {"top_k": 0, "temperature": 0.5},
        {"top_k": 5, "temperature": 2.0},
        {"top_k": 20, "top_p": 0.6, "temperature": 0.7, "repetition_penalty": 3.0},
        {"top_k": 0, "min_p": 0.3},
    ],
    ids=str,
)
def test_tokens_are_drawn_as_often_as_transformers_weighs_them(options, device):
    plain, fast = pair("llama", device)
    inputs, draws = prompts(3, device=device), 3000
    options = {"do_sample": True, "max_new_tokens": 1, **options}
    scored = plain.generate(**inputs, **options, output_scores=True, return_dict_in_generate=True)
    right = scored.scores[0][0].softmax(0)
    torch.manual_seed(0)
    drawn = fast.generate(**inputs, **options, num_return_sequences=draws)[:, -1]
    shares = drawn.bincount(minlength=VOCABULARY) / draws
    assert why(fast, "generate") is None and not shares[right == 0].any()
    assert ((shares - right).abs() <= 4 * (right / draws).sqrt() + 1e-3).all()


@on_devices
def test_a_seed_repeats_a_run_and_each_step_draws_anew(device):
    _, fast = pair("llama", device)

    def run(seed):
        torch.manual_seed(seed)
        options = {"do_sample": True, "top_k": 0, "temperature": 1e4, "max_new_tokens": 128}
        return [fast.generate(**prompts(4, 4, device=device), **options)[:, 4:] for _ in range(2)]

    first, again, other = run(1), run(1), run(2)
    assert all(map(torch.equal, first, again))
    # At that temperature a token tells the random number that drew it.
    halves = torch.stack([*first, *other]).reshape(-1, 64).tolist()
    assert len({tuple(each) for each in halves}) == 16
    assert min(len(set(each)) for each in halves) > 40


class Collector(transformers.generation.BaseStreamer):
    def __init__(self):
        self.seen = []

    def put(self, value):
        self.seen.append(value.tolist())

    def end(self):
        self.seen.append("end")


@on_devices
def test_a_streamer_gets_the_same_calls(device):
    models, inputs, seen = pair("llama", device), prompts(7, 4, device=device), []
    ends = [row[2 + 4 * i] for i, row in enumerate(greedy(models[0], inputs))]
    for model in models:
        streamer = Collector()
        model.generate(**inputs, streamer=streamer, max_new_tokens=12, eos_token_id=ends)
        seen.append(streamer.seen)
    assert seen[0] == seen[1] and why(model, "generate") is None


class StopAtMultiple(transformers.StoppingCriteria):
    def __call__(self, input_ids, scores, **_):
        return input_ids[:, -1] % 5 == 0


@on_devices
@pytest.mark.parametrize("end", [None, 1])
def test_a_custom_criterion_stops_opdocks_loop(end, device):
    criteria = transformers.StoppingCriteriaList([StopAtMultiple()])
    inputs = prompts(7, 4, 6, device=device)
    options = {"stopping_criteria": criteria, "eos_token_id": end, "max_new_tokens": 90}
    assert assert_same_tokens(*pair("llama", device), inputs, **options).shape[1] < 97


def test_other_inputs_that_the_loop_takes():
    plain, fast = pair()
    inputs = prompts(9, 9)
    assert_same_tokens(plain, fast, {"inputs": inputs["input_ids"]})
    assert_same_tokens(plain, fast, {})
    assert_same_tokens(plain, fast, inputs, position_ids=torch.arange(0, 54, 3).view(2, 9))
    inputs["attention_mask"][0, 3:6] = 0
    assert_same_tokens(plain, fast, inputs)
    assert_same_tokens(*pair("mistral"), inputs, because="sliding window")


def test_a_cache_that_is_passed_is_used_and_extended():
    inputs, results = prompts(12), []
    for model in pair("gemma2"):
        cache = transformers.DynamicCache(config=model.config)
        with torch.no_grad():  # of other tokens, so that it cannot be computed again unnoticed
            model(prompts(8)["input_ids"], past_key_values=cache)
        tokens = model.generate(**inputs, past_key_values=cache, max_new_tokens=6)
        results.append((tokens.tolist(), cache.get_seq_length()))
    assert results[0] == results[1] and why(model, "generate") is None


class Flip(transformers.LogitsProcessor):
    def __call__(self, input_ids, scores):
        return scores.flip(-1)


_LATE = [transformers.TopKLogitsWarper(3), transformers.TemperatureLogitsWarper(0.5)]


@on_devices
@pytest.mark.parametrize(
    ("options", "because"),
    [
        ({"num_beams": 3}, "neither greedy nor sampling"),
        ({"logits_processor": [Flip()]}, "through a Flip"),
        ({"logits_processor": _LATE, "do_sample": True, "top_k": 0}, "TemperatureLogitsWarper"),
        ({"no_repeat_ngram_size": 1}, "NoRepeatNGram"),
        ({"do_sample": True, "typical_p": 0.5}, "Typical"),
        ({"use_cache": False}, "use_cache"),
        ({"cache_implementation": "static", "disable_compile": True}, "StaticCache"),
    ],
    ids=lambda value: "" if isinstance(value, dict) else value,
)
def test_what_the_loop_lacks_is_left_to_transformers(options, because, device):
    plain, fast = pair("qwen2", device)
    assert_same_tokens(plain, fast, prompts(9, 4, device=device), because, **options)
    assert why(fast, "layers") is None
    assert_same_tokens(plain, fast, prompts(9, 4, device=device))


def test_other_inputs_that_are_left_to_transformers():
    plain, fast = pair()
    flipped = {name: each.flip(1) for name, each in prompts(9, 4).items()}
    assert_same_tokens(plain, fast, flipped, because="padded on the right")
    assert_same_tokens(plain, fast, {"inputs_embeds": torch.randn(2, 5, 64)}, "inputs_embeds")
    assert_same_tokens(plain, fast, prompts(9), "neither greedy", assistant_model=pair("qwen3")[1])
    with pytest.raises(IndexError):
        fast.generate(torch.tensor([[3, VOCABULARY]]), max_new_tokens=2)


@pytest.mark.parametrize("field", ["scores", "logits", "hidden_states", "attentions"])
def test_outputs_that_are_asked_for_are_the_same(field):
    plain, fast = pair("qwen3_moe")
    options = {f"output_{field}": True, "return_dict_in_generate": True, "max_new_tokens": 3}
    right, got = (each.generate(**prompts(6), **options)[field] for each in (plain, fast))
    torch.testing.assert_close(got, right, atol=2e-4, rtol=2e-4)
    assert_same_tokens(plain, fast, prompts(6))  # in spite of the hooks that those leave


@on_devices
def test_calls_in_and_out_of_inference_mode_mix(device):
    plain, fast = pair("llama", device)
    inputs = prompts(6, 3, device=device)
    with torch.inference_mode():
        assert_same_tokens(plain, fast, inputs)
    assert not assert_same_tokens(plain, fast, inputs).is_inference()


@on_devices
def test_threads_share_a_model(device):
    plain, fast = pair("llama", device)
    each_inputs = [prompts(5 + i, device=device) for i in range(3)]
    start = threading.Barrier(3)

    def run(inputs):
        start.wait()
        return [greedy(fast, inputs, 40) for _ in range(3)]

    with ThreadPoolExecutor(3) as pool:
        got = list(pool.map(run, each_inputs))
    assert got == [[greedy(plain, inputs, 40)] * 3 for inputs in each_inputs]


@on_devices
def test_a_failure_midway_leaves_the_model_and_the_cache_as_they_were(device, monkeypatch):
    plain, fast = pair("llama", device)
    cache, inputs, sample = transformers.DynamicCache(), prompts(6, device=device), opdock.sample
    outcomes = iter([None, torch.OutOfMemoryError, None, None, torch.OutOfMemoryError])

    def failing(*args, **options):
        if error := next(outcomes, torch.OutOfMemoryError):
            raise error
        return sample(*args, **options)

    with monkeypatch.context() as patch:
        patch.setattr(opdock, "sample", failing)
        for _ in range(2):  # On a GPU, the second fails within a capture.
            with pytest.raises(torch.OutOfMemoryError):
                fast.generate(**inputs, past_key_values=cache, max_new_tokens=5)
    assert cache.get_seq_length() == 0
    assert_same_tokens(plain, fast, inputs)


@pytest.mark.parametrize("device", DEVICES[1:])
def test_a_graph_serves_many_steps_and_later_calls(device):
    _, fast = pair("llama", device)

    def steps_from_the_host(length, count):
        def calls():
            return sum(
                each["calls"] for each in opdock.counts()["routes"] if each["op"] == "sample"
            )

        before = calls()
        greedy(fast, prompts(length, device=device), count)
        return calls() - before

    # The prompt, and each of the page table's three widths, runs once and is then captured.
    assert steps_from_the_host(5, 400) == 1 + 3 * 2
    assert steps_from_the_host(20, 300) == 1
    assert steps_from_the_host(31, 350) == 0
