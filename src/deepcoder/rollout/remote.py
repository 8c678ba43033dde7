"""Generation through an OpenAI-compatible server's chat completions."""

import json
import os
from collections.abc import Sequence
from typing import Any

import openai

from deepcoder.config import Config
from deepcoder.errors import DeepcoderError, first_line
from deepcoder.records import Turn
from deepcoder.rollout import tools
from deepcoder.rollout.generator import Generator, Reply, Request, ThreadedGenerator


def _messages(turns: Sequence[Turn]) -> list[Any]:
    messages: list[dict[str, Any]] = []
    for number, turn in enumerate(turns):
        calls = tools.calls_in(turns[number - 1].content) if turn.role == "tool" else []
        if len(calls) == 1 and not calls[0].error:
            name, function = f"call{number:05d}", {"name": "python", "arguments": json.dumps({"code": calls[0].code})}
            messages[-1]["content"] = tools.without_calls(messages[-1]["content"])
            messages[-1]["tool_calls"] = [{"id": name, "type": "function", "function": function}]
            messages.append({"role": "tool", "tool_call_id": name, "content": turn.content})
        else:  # a server accepts a tool's answer only to a call that it could parse
            messages.append({"role": "user" if turn.role == "tool" else turn.role, "content": turn.content})
    return messages


def _refusal(error: Exception) -> str:
    if not isinstance(error, openai.APIStatusError):
        return first_line(error)
    said = error.body.get("message", error.body) if isinstance(error.body, dict) else error.body
    return f"status {error.status_code}: {said!s:.300}"


def remote_generator(base_url: str, model: str, config: Config) -> Generator:
    compute = config.compute
    if not base_url.startswith(("http://", "https://")):
        raise DeepcoderError(f"{base_url!r} is not a URL; write it as http://HOST:PORT/v1")
    key = os.environ.get("OPENAI_API_KEY") or "none"
    client = openai.OpenAI(base_url=base_url, api_key=key, timeout=compute.request_seconds, max_retries=compute.retries)
    extra: dict[str, Any] = {"tools": [tools.PYTHON]} if config.episode.tools else {}

    def call(request: Request) -> Reply:
        try:
            response = client.chat.completions.create(
                model=model,
                messages=_messages(request.turns),
                max_tokens=request.sampling.max_tokens,
                temperature=request.sampling.temperature,
                top_p=request.sampling.top_p,
                seed=request.seed,
                **extra,
            )
        except openai.APIConnectionError as error:
            raise DeepcoderError(
                f"the server at {base_url} does not answer ({first_line(error)}); start it, then run the command again"
            ) from None
        except (openai.APIError, ValueError) as error:
            if (
                isinstance(error, openai.BadRequestError)
                and "context length" in _refusal(error)
                and len(request.turns) > 2
            ):
                return Reply(request.key, "length", text="")
            raise DeepcoderError(
                f"the server at {base_url} refused a request ({_refusal(error)}); "
                "check the URL, the model's name and OPENAI_API_KEY"
            ) from None
        if not getattr(response, "choices", None):
            raise DeepcoderError(f"{base_url} did not answer with a chat completion; check that the URL ends in /v1")
        message, cut_off = response.choices[0].message, response.choices[0].finish_reason == "length"
        text = message.content or ""
        if reasoning := getattr(message, "reasoning_content", None) or getattr(message, "reasoning", None):
            text = f"<think>{reasoning}" + ("" if cut_off and not text else f"</think>{text}")
        text += "".join(tools.call_text(c.function.name, c.function.arguments) for c in message.tool_calls or ())
        count = response.usage.completion_tokens if response.usage else 0
        return Reply(
            request.key, "length" if cut_off else "stop", text=text.encode(errors="replace").decode(), token_count=count
        )

    return ThreadedGenerator(call, compute.requests, takes_tokens=False)
