"""Finds the fields whose top values a dashboard would list: pages, sources, countries, versions."""

import re
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from panstream.cli.init.fields import Fields, words
from panstream.input.tidying import tidied

# The likeliest first.
_PAGES = (
    *("pageurl", "pagelocation", "currenturl", "$currenturl", "url", "pagepath", "pageurlpath"),
    *("pathname", "path", "page", "requesturi", "uri", "href", "location"),
)
_SOURCES = (
    *("pagereferrer", "referrer", "$referrer", "referer", "referrerurl", "httpreferer"),
    *("referringdomain", "$referringdomain"),
)
_COUNTRIES = ("country", "countrycode", "geocountry", "$geoipcountrycode", "countryname")
_VERSIONS = (
    "appversion",
    "$appversion",
    "$appversionstring",
    "clientversion",
    "versionname",
    "version",
)
# With one of these words in its path, it is the address or the version of something else.
_NOT_PAGES = {
    *("referrer", "referer", "referring", "image", "img", "avatar", "photo", "picture", "icon"),
    *("thumbnail", "logo", "schema", "traits", "file", "webhook", "callback"),
}
_NOT_VERSIONS = {
    *("library", "lib", "sdk", "schema", "spec", "api", "os", "browser", "tracker", "source"),
    *("event", "protocol", "http"),
}
_URL = re.compile(r"https?://", re.IGNORECASE)
_URL_OR_PATH = re.compile(r"https?://|/", re.IGNORECASE)
# A referrer can also be the person who invited the user.
_URL_OR_HOST = re.compile(r"[\w+.-]+://|([\w-]+\.)+[a-z]{2,}(/|$)|\W?direct\W?$", re.IGNORECASE)
# A whole number is more often the version of a record's format.
_DOTTED = re.compile(r"\D*\d+\.\d")
_MOST = 0.8


class TopList(NamedTuple):
    name: str
    path: str
    # The list's `as`.
    form: str | None = None


def find_lists(fields: Fields, shared: Collection[str]) -> Iterator[TopList]:
    """At most one list of each kind, among the `shared` paths."""

    def first(paths: list[str], fits: Callable[[str], bool]) -> str | None:
        return next((path for path in paths if path in shared and fits(path)), None)

    def holds(path: str, pattern: re.Pattern[str]) -> bool:
        texts = [*filter(None, (tidied(value, "text") for value in fields.values(path).values()))]
        return sum(bool(pattern.match(text)) for text in texts) >= max(_MOST * len(texts), 1)

    def is_page(path: str, pattern: re.Pattern[str] = _URL_OR_PATH) -> bool:
        return _NOT_PAGES.isdisjoint(words(path)) and holds(path, pattern)

    def is_version(path: str) -> bool:
        own = set(words(path))
        return _NOT_VERSIONS.isdisjoint(own) and ("app" in own or holds(path, _DOTTED))

    page = first(fields.named(_PAGES), is_page)
    if page := page or first(fields.single(), lambda path: is_page(path, _URL)):
        yield TopList("pages", page, "path")
    if source := first(fields.named(_SOURCES), lambda path: holds(path, _URL_OR_HOST)):
        yield TopList("sources", source, "host")
    if country := first(fields.named(_COUNTRIES), lambda _: True):
        yield TopList("countries", country)
    if version := first(fields.named(_VERSIONS), is_version):
        yield TopList("versions", version)
