"""Finds releases: in a file, at a URL of one, or in a running daemon."""

import http.client
import os
import urllib.error
import urllib.request
import warnings
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, urlencode, urlsplit

import msgspec

from panstream.errors import PanstreamError
from panstream.report.history import distinct
from panstream.report.release_file import ReleaseFile, parse_releases
from panstream.report.rows.row import rows_of

if TYPE_CHECKING:
    import pyarrow

_ROUTE = "/api/v1/releases"
_PAGE_SIZE = "1000"
_TIMEOUT_SECONDS = 60


class _Page(msgspec.Struct):
    releases: list[msgspec.Raw]
    next: str | None


def read_releases(
    path_or_url: str | os.PathLike[str], *, token: str | None = None
) -> "pyarrow.Table":
    """One row for each estimate, as an Arrow table. `token` is a daemon's bearer token."""
    from panstream.report.rows.files import as_arrow

    found = find_releases(os.fspath(path_or_url), token)
    for number in found.cut_lines:
        warnings.warn(f"line {number} is cut short, and is left out", stacklevel=2)
    return as_arrow(list(rows_of(distinct(found.releases))))


def is_url(source: str) -> bool:
    return source.lower().startswith(("http://", "https://"))


def find_releases(source: str, token: str | None = None) -> ReleaseFile:
    if not is_url(source):
        return parse_releases(Path(source).read_bytes(), source)
    if "@" in source.split("/")[2]:
        raise PanstreamError("a URL of releases cannot hold a password; give a bearer token")
    try:
        return parse_releases(_download(source, token), source)
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise PanstreamError(f"{source}: {_reason(error)}") from None


def _download(url: str, token: str | None) -> bytes:
    """Fetch a daemon's releases, which it gives a page at a time from the newest."""
    parts = urlsplit(url)
    path = parts.path.removesuffix(".csv").rstrip("/") or _ROUTE
    if not path.endswith(_ROUTE):
        return _get(url, token)
    given = dict(parse_qsl(parts.query, keep_blank_values=True))
    asked = {"limit": _PAGE_SIZE} | given
    lines: list[bytes] = []
    while True:
        address = parts._replace(path=path, query=urlencode(asked)).geturl()
        page = msgspec.json.decode(_get(address, token), type=_Page)
        lines += map(bytes, page.releases)
        if page.next is None or len(lines) >= float(given.get("limit", "inf")):
            return b"\n".join(reversed(lines[: int(given.get("limit", len(lines)))]))
        asked["cursor"] = page.next


def _get(url: str, token: str | None) -> bytes:
    request = urllib.request.Request(url)
    if token:
        request.add_unredirected_header("Authorization", f"Bearer {token.strip()}")
    with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
        return bytes(response.read())


def _reason(error: Exception) -> str:
    if isinstance(error, msgspec.DecodeError):
        return "the answer is not a page of releases; is this panstream's address?"
    if not isinstance(error, urllib.error.HTTPError):
        return str(getattr(error, "reason", error))
    with error:
        if error.code == 401:
            return "a valid bearer token is needed"
        is_ours = error.headers.get_content_type() == "application/json"
        detail = error.read(1000).decode(errors="replace") if is_ours else error.reason
    return f"status {error.code}: {detail}"
