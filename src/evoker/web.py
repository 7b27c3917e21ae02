"""Requests to web services: keys from the environment, time-outs, and bounded retries."""

import os
from typing import Any

import httpx
from tenacity import RetryCallState, retry, retry_if_exception, stop_after_attempt, wait_exponential

from evoker.errors import EvokerError, first_line

_LONGEST_WAIT = 30  # seconds; a service that asks for more is not tried again
_backoff = wait_exponential(0.5, _LONGEST_WAIT)


class NotFound(EvokerError):
    """The service answered 404."""


class Service:
    """The key is sent in `header`, after `scheme`, and appears nowhere else. Redirects are not followed."""

    def __init__(self, name: str, key_variable: str, header: str, scheme: str = "", timeout: float = 15) -> None:
        self.name, self._key_variable = name, key_variable
        key = os.environ.get(key_variable, "").strip()
        if not (key.isascii() and key.isprintable()):
            raise EvokerError(f"{key_variable} has characters that a key cannot have.")
        headers = {header: scheme + key} if key else {}
        self._client = httpx.Client(headers=headers, timeout=httpx.Timeout(timeout, connect=5))

    def request(self, method: str, url: str, body: Any = None) -> httpx.Response:
        try:
            return _send(self._client, method, url, body)
        except httpx.HTTPStatusError as error:
            status = error.response.status_code
            hints = dict.fromkeys((401, 403), f" Set {self._key_variable}.") | {429: " Its rate limit is reached."}
            kind = NotFound if status == 404 else EvokerError
            raise kind(f"The answer from {self.name} was {status}.{hints.get(status, '')}") from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise EvokerError(f"Cannot reach {self.name}: {first_line(error).rstrip('.')}.") from None


def _asked_wait(error: BaseException | None) -> int:
    asked = error.response.headers.get("Retry-After", "") if isinstance(error, httpx.HTTPStatusError) else ""
    return int(asked) if asked.isdecimal() else 0


def _may_pass(error: BaseException) -> bool:
    if isinstance(error, httpx.HTTPStatusError):
        busy = error.response.status_code == 429 or error.response.is_server_error
        return busy and _asked_wait(error) <= _LONGEST_WAIT
    return isinstance(error, httpx.RemoteProtocolError | httpx.ReadError)


def _wait(state: RetryCallState) -> float:
    return max(_backoff(state), _asked_wait(state.outcome.exception() if state.outcome else None))


@retry(retry=retry_if_exception(_may_pass), wait=_wait, stop=stop_after_attempt(4), reraise=True)
def _send(client: httpx.Client, method: str, url: str, body: Any) -> httpx.Response:
    return client.request(method, url, json=body).raise_for_status()
