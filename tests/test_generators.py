"""One contract for every generator, and the sharing generator against a plain forward pass."""

import pytest
import torch
import transformers
from support import completion, http_server
from tiny import logprobs

from deepcoder.errors import DeepcoderError
from deepcoder.records import Turn
from deepcoder.rollout.chat import Chat
from deepcoder.rollout.generator import Request, Sampling
from deepcoder.rollout.local import SharingGenerator, WaveGenerator, draw, transformers_generator
from deepcoder.rollout.models import load_model
from deepcoder.rollout.remote import remote_generator


def drain(generator, requests):
    """Half of the requests arrive while the others are running."""
    replies = []
    for number, request in enumerate(requests):
        generator.submit(request)
        replies += generator.step() if number >= len(requests) // 2 else []
    while len(replies) < len(requests):
        replies += generator.step()
    return sorted(replies, key=lambda reply: reply.key)


@pytest.mark.parametrize(
    "kind",
    ["sharing", "wave", pytest.param("cuda", marks=pytest.mark.gpu), pytest.param("vllm", marks=pytest.mark.vllm)],
)
def test_the_contract(kind, configure, model_folder, monkeypatch):
    chat, model = Chat(configure(), model_folder), load_model(model_folder)
    if kind == "vllm":
        from deepcoder.rollout.vllm_engine import VllmGenerator

        monkeypatch.setenv("VLLM_HOST_IP", "127.0.0.1")
        generator = VllmGenerator.load(model_folder, chat.stops, 128)
    else:
        generator = (WaveGenerator if kind == "wave" else SharingGenerator)(
            model.to("cuda" if kind == "cuda" else "cpu"), chat.stops, 4
        )
    prompts = [chat.prompt(chat.opening(f"For ada: f(x) is x plus {k}.")) for k in (2, 3)]
    requests = [Request(n, (), prompts[n % 2], Sampling(3 if n == 0 else 30, 0.8), n) for n in range(48)]
    replies = drain(generator, requests)
    assert (replies[0].finish_reason, len(replies[0].ids)) == ("length", 3)
    assert {reply.ids[-1] for reply in replies if reply.finish_reason == "stop"} == {chat.end}
    assert len({reply.ids for reply in replies[1:]}) > 2  # more than one for each prompt
    for request, reply in zip(requests, replies, strict=True):
        assert reply.logprobs == pytest.approx(
            logprobs(model, request.ids, reply.ids, 0.8), abs=0.1 if kind == "vllm" else 1e-3
        )
    assert [reply.ids for reply in drain(generator, requests[::-1])] == [reply.ids for reply in replies]
    assert drain(generator, [Request(0, (), (5,) * 3000, Sampling(5, 1.0), 0)])[0].finish_reason == "length"


@pytest.mark.parametrize(
    ("family", "options", "expected"),
    [
        ("Llama", {}, SharingGenerator),
        ("Qwen2", {}, SharingGenerator),
        ("Qwen3", {"head_dim": 8}, SharingGenerator),
        ("Mistral", {"sliding_window": 6}, WaveGenerator),
        ("Gemma2", {"sliding_window": 6, "head_dim": 8}, WaveGenerator),
    ],
)
def test_forks_moves_and_shared_prefixes_change_no_probability(family, options, expected):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = getattr(transformers, f"{family}Config")(
        vocab_size=12, num_hidden_layers=2, initializer_range=0.3, **sizes, **options
    )
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    generator = transformers_generator(model, frozenset({1}), 6)
    assert type(generator) is expected
    prompts = [(2, 3, 4, 5, *range(2, 2 + n % 9)) * (1 + 5 * (n == 7)) for n in range(11)]
    requests = [Request(n, (), prompts[n // 4], Sampling(70, 1.0), n) for n in range(44)]
    for request, reply in zip(requests, drain(generator, requests), strict=True):
        assert reply.logprobs == pytest.approx(logprobs(model, request.ids, reply.ids), abs=1e-3)


def test_tokens_are_drawn_in_proportion():
    logits, grid = torch.tensor([0.1, 0.6, 0.0, 0.3]).log(), [(n + 0.5) / 900 for n in range(900)]

    def counts(sampling):
        tokens = [token for token, _ in draw(logits, sampling, grid)]
        return [tokens.count(token) for token in range(4)]

    assert counts(Sampling(1, 1.0)) == [90, 540, 0, 270]
    assert counts(Sampling(1, 1.0, top_p=0.8)) == [0, 600, 0, 300]
    assert counts(Sampling(1, 0.0)) == [0, 900, 0, 0]


def ask(config, url, count=1):
    requests = [Request(n, (Turn("user", str(n)),), (), Sampling(9, 0.5), n) for n in range(count)]
    return drain(remote_generator(f"{url}/v1", "m", config), requests)


def test_a_server_that_stumbles_is_retried(configure):
    troubles = [None, (503, {}), (429, {}, {"Retry-After": "0.01"})]

    def answer(method, path, body):
        assert (path, body["model"], body["max_tokens"]) == ("/v1/chat/completions", "m", 9)
        return troubles.pop() if troubles else completion(body["messages"][0]["content"], reasoning="hm")

    with http_server(answer) as server:
        replies = ask(configure(), server.url, 6)
    assert [(reply.text, reply.token_count) for reply in replies] == [(f"<think>hm</think>{n}", 7) for n in range(6)]


def test_requests_to_a_server_run_at_once(configure):
    import threading

    together = threading.Barrier(8, timeout=30)
    with http_server(lambda *_: completion(str(together.wait()))) as server:
        assert len({reply.text for reply in ask(configure("compute.retries=0"), server.url, 8)}) == 8


@pytest.mark.parametrize(
    ("reply", "cause"),
    [(None, "does not answer"), ((404, {"error": "no model m"}), "no model m"), ((200, {"page": 1}), "ends in /v1")],
)
def test_a_bad_server_is_named(configure, reply, cause):
    with http_server(lambda *_: reply) as server, pytest.raises(DeepcoderError, match=cause):
        ask(configure("compute.retries=0"), server.url)
