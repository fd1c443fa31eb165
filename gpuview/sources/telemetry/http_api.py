"""A client of Prometheus's HTTP API.

It follows no redirect and uses no proxy, so it reaches one host only.
"""

import base64
import http.client
import json
import os
import ssl
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any
from urllib.parse import unquote, urlencode, urlsplit

from gpuview.model.settings import Settings
from gpuview.model.snapshot import SourceError
from gpuview.model.text import clean
from gpuview.model.units import MIB, format_size
from gpuview.sources import debug

MAX_REPLY_BYTES = 256 * MIB
TOKEN_VARIABLE = "GPUVIEW_PROMETHEUS_TOKEN"
BASIC_AUTH_VARIABLE = "GPUVIEW_PROMETHEUS_BASIC_AUTH"

Series = dict[str, Any]  # "metric", and "value" as [time, text] or "values" as {time: text}

_CHECK_CREDENTIALS = f"Set prometheus_token_file or {TOKEN_VARIABLE}, or the same for basic_auth."


class Api:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._secrets: list[str] = []
        self.warnings: list[str] = []

    def instant(self, query: str, at: float) -> Iterator[Series]:
        return self._ask("query", query=query, time=at)

    def over(self, query: str, start: float, end: float, step: float) -> Iterator[Series]:
        return self._ask("query_range", query=query, start=start, end=end, step=step)

    def _ask(self, endpoint: str, **form: object) -> Iterator[Series]:
        started = time.monotonic()
        status = 0
        try:
            status, body = self._post(endpoint, urlencode(form))
        except TimeoutError:
            raise SourceError(f"no answer in {self._settings.prometheus_timeout_s:g} s") from None
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = getattr(error, "strerror", None) or type(error).__name__
            raise SourceError(self._redacted(f"cannot reach Prometheus: {cause}")) from None
        finally:
            debug.note([endpoint, str(form["query"])], started, f"HTTP {status or 'failed'}")
        if status in (401, 403):
            raise SourceError(f"Prometheus refused us (HTTP {status})", _CHECK_CREDENTIALS)
        return self._series(status, body)

    def _series(self, status: int, body: bytearray) -> Iterator[Series]:
        """Parses a reply and yields its series.

        It is a generator so that the thread that uses the replies parses them, one at a time. Each
        further thread that computes would take a share of the interpreter from the screen.
        """
        try:
            # The series repeat their times, labels and values, which then share one object each.
            compact = partial(_compact_series, cache(str))
            reply = json.loads(body, object_hook=compact, parse_int=cache(int))
            if reply["status"] != "success":
                raise SourceError(self._redacted(f"Prometheus says: {reply['error']}"))
            self.warnings += (
                self._redacted(f"Prometheus warns: {w}") for w in reply.get("warnings", ())
            )
            yield from reply["data"]["result"]
        except (ValueError, KeyError, TypeError, RecursionError):
            what = "a redirect, which is not followed" if 300 <= status < 400 else "not its API"
            fix = "Check the URL and its path."
            raise SourceError(
                f"the answer from Prometheus is {what} (HTTP {status})", fix
            ) from None

    def _redacted(self, text: str) -> str:
        """Returns the text shortened and without our credentials, which a server may quote back."""
        for secret in self._secrets:
            text = text.replace(secret, "…")
        return clean(text[:300])

    def _post(self, endpoint: str, form: str) -> tuple[int, bytearray]:
        url = urlsplit(self._settings.prometheus)
        timeout = self._settings.prometheus_timeout_s
        deadline = time.monotonic() + timeout
        host = url.hostname or ""
        headers = {"Content-Type": "application/x-www-form-urlencoded", **self._authorization()}
        connection = (
            http.client.HTTPSConnection(host, url.port, timeout=timeout, context=self._tls())
            if url.scheme == "https"
            else http.client.HTTPConnection(host, url.port, timeout=timeout)
        )
        try:
            connection.request("POST", f"{url.path.rstrip('/')}/api/v1/{endpoint}", form, headers)
            response = connection.getresponse()
            body = bytearray()
            while chunk := response.read1(MIB):
                body += chunk
                if time.monotonic() > deadline:
                    raise TimeoutError
                if len(body) > MAX_REPLY_BYTES:
                    raise SourceError(f"Prometheus sent more than {format_size(MAX_REPLY_BYTES)}")
            return response.status, body
        finally:
            connection.close()

    def _tls(self) -> ssl.SSLContext:
        path = os.path.expanduser(self._settings.prometheus_ca_file)
        try:
            return ssl.create_default_context(cafile=path or None)
        except OSError as error:
            raise SourceError(clean(f"{path}: {error.strerror}")) from None

    def _authorization(self) -> dict[str, str]:
        settings = self._settings
        url = urlsplit(self._settings.prometheus)
        in_url = unquote(f"{url.username}:{url.password or ''}") if url.username else ""
        token = _secret(TOKEN_VARIABLE, settings.prometheus_token_file)
        login = in_url or _secret(BASIC_AUTH_VARIABLE, settings.prometheus_basic_auth_file)
        encoded = base64.b64encode(login.encode(errors="surrogateescape")).decode()
        self._secrets = list(filter(None, (token, encoded, login.partition(":")[2])))
        if token:
            return {"Authorization": f"Bearer {token}"}
        return {"Authorization": f"Basic {encoded}"} if login else {}


def _compact_series(shared: Callable[[str], str], record: dict[str, Any]) -> dict[str, Any]:
    """Shares a series' texts, and turns its [time, value] pairs into a dict, as a JSON hook.

    Using a hook also lets other threads run while a large reply is parsed.
    """
    if isinstance(labels := record.get("metric"), dict):
        labels.update(zip(labels, map(shared, labels.values()), strict=True))
        if isinstance(pairs := record.get("values"), list):
            record["values"] = {time: shared(text) for time, text in pairs}
    return record


def _secret(variable: str, path: str) -> str:
    """Returns the secret in the environment variable, or else the first line of the file.

    It is read again for each query, because tokens are rotated.
    """
    if (secret := os.environ.get(variable)) or not path:
        return (secret or "").strip()
    try:
        with open(os.path.expanduser(path), encoding="utf-8-sig", errors="surrogateescape") as file:
            return file.readline(65536).strip()
    except OSError as error:
        raise SourceError(clean(f"{path}: {error.strerror}")) from None
