"""Chat models that answer a short question: a local one, or one behind an OpenAI-compatible endpoint."""

import os
from collections.abc import Sequence
from itertools import takewhile
from typing import Any, Protocol

import httpx
from tenacity import retry, retry_if_exception, stop_after_attempt, wait_exponential

from evoker.engine import Engine
from evoker.engine.sampling import generate
from evoker.errors import EvokerError, first_line
from evoker.model import load_model
from evoker.model.tokens import chat_turns

KEY_VARIABLE = "EVOKER_API_KEY"  # our own name, so that a key meant for one service never goes to another
_REPLY_TOKENS = 6


class Chat(Protocol):
    name: str

    def __call__(self, messages: Sequence[str]) -> str:
        """The reply to messages that are the user's and the model's by turns."""


class LocalChat:
    """`model` is a hub id, a folder, or a transformers model with a chat template."""

    def __init__(self, model: Any, **loading: Any) -> None:
        self._model = load_model(model, **loading)
        self._model.tokens.chat("")  # a base model is refused now, not at the first question
        self._engine = Engine(self._model, share=False)
        self.name = self._model.name

    def __call__(self, messages: Sequence[str]) -> str:
        tokens = self._model.tokens
        prompt = tokens.encode(tokens.chat(*messages))
        columns = generate(self._engine, prompt, 1, _REPLY_TOKENS, lambda _, logits: logits.argmax(-1))
        return tokens.decode(list(takewhile(lambda i: tokens.ordinary[i], map(int, columns))))


class EndpointChat:
    """`url` is the API's base, such as http://localhost:8000/v1."""

    def __init__(self, url: str, model: str) -> None:
        self.name, self._url = model, url.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
        key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (key.isascii() and key.isprintable()):
            raise EvokerError(f"{KEY_VARIABLE} has characters that a key cannot have.")
        self._client = httpx.Client(headers={"Authorization": f"Bearer {key}"} if key else {}, timeout=60)

    def __call__(self, messages: Sequence[str]) -> str:
        try:
            response = self._post({"model": self.name, "messages": chat_turns(messages)})
        except httpx.HTTPStatusError as error:
            hint = f" Set {KEY_VARIABLE}." if error.response.status_code in (401, 403) else ""
            raise EvokerError(f"The endpoint answered {error.response.status_code} for {self.name}.{hint}") from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise EvokerError(f"Cannot reach the endpoint: {first_line(error)}") from None
        try:
            return str(response.json()["choices"][0]["message"]["content"] or "")
        except (ValueError, LookupError, TypeError):
            return ""

    @retry(
        retry=retry_if_exception(lambda error: _may_pass(error)),
        wait=wait_exponential(0.5, 20),
        stop=stop_after_attempt(6),
        reraise=True,
    )
    def _post(self, body: dict[str, Any]) -> httpx.Response:
        return self._client.post(self._url, json=body).raise_for_status()


def _may_pass(error: BaseException) -> bool:
    if isinstance(error, httpx.HTTPStatusError):
        return error.response.status_code == 429 or error.response.is_server_error
    return isinstance(error, httpx.ReadTimeout | httpx.RemoteProtocolError)
