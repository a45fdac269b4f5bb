"""JSON over HTTP, with patience for a daemon that is loading or busy."""

import json
import time
from dataclasses import dataclass, field
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

BUSY = (429, 503)


class Error(Exception):
    """A reply other than 200. A daemon that cannot be reached raises OSError."""

    def __init__(self, message: str, status: int = 0, code: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.code = code  # such as "not_found"; empty if a proxy answered


def read_error(reply: HTTPError) -> Error:
    try:
        details = json.load(reply)["error"]
        return Error(details["message"], reply.code, details["code"])
    except (ValueError, LookupError, TypeError):
        return Error(f"{reply.code} {reply.reason}", reply.code)


def clean_key(key: str | None) -> str | None:
    """Without a file's final newline. http.client would quote a bad key in its own error."""
    key = (key or "").removeprefix("\ufeff").strip()
    if not all("!" <= character <= "~" for character in key):
        raise ValueError("the key must be printable ASCII with no blanks inside it")
    return key or None


def clean_url(url: str) -> str:
    """urllib cannot send a URL's password, and would quote it in its error."""
    if "@" in url:
        raise ValueError("the URL must have no user name or password: pass key= in their place")
    return url.rstrip("/")


@dataclass(frozen=True)
class Transport:
    url: str
    key: str | None = field(repr=False)
    timeout: float

    def request(self, path: str, fields: dict[str, Any] | None = None) -> dict[str, Any]:
        """A POST of the fields, or a GET if there are none."""
        body = None if fields is None else json.dumps(fields).encode()
        request = Request(self.url + path, body, {"Content-Type": "application/json"})
        if self.key:
            request.add_unredirected_header("Authorization", f"Bearer {self.key}")
        deadline = time.monotonic() + self.timeout
        while True:
            try:
                with urlopen(request, timeout=self.timeout) as reply:
                    return dict(json.load(reply))
            except HTTPError as refusal:
                with refusal:
                    advice = refusal.headers.get("Retry-After", "")
                    wait = int(advice) if advice.isdecimal() else 1
                    if refusal.code not in BUSY or time.monotonic() + wait > deadline:
                        raise read_error(refusal) from None
            time.sleep(wait)
