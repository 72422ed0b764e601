"""Cuts a saved thread into posts, and tells who wrote each."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

OPENER = "the reporter"  # stands for the author of the opening post, where that is not named

_LOGIN = r"@?([A-Za-z0-9][\w-]{0,38}(?:\[bot\])?)"
_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_WHEN = (
    rf"(?:on )?(?:[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}|{_MONTH}\w{{0,6}}\.? {{1,2}}[0-9]|[0-9]{{1,2}} {_MONTH}"
    r"|(?:about )?(?:[0-9]{1,2}|an?) \w{3,7} ago|last (?:week|month|year)|yesterday|[0-9]{1,2}[mhd]\b)"
)
_DASH = "[-\u2013\u2014\xb7\u2022|:]"
_ROLE = r"(?: \(\w{3,20}\))?"
# Each has the author as its one group.
_OPENINGS = (
    rf"(?:(?:Open|Closed) \u2022 )?{_LOGIN}\s{{1,3}}opened (?:this issue )?{_WHEN}",
    rf"{_LOGIN} \xb7 description \xb7 ",
    rf"(?:[>*-] )?\*{{0,2}}(?:[Aa]uthor|[Rr]eporter|Opened by|Created by|\u4f5c\u8005)"
    rf"[*:]{{1,3}}[ \t]\[?{_LOGIN}",
)
_COMMENTS = (
    rf"author:[ \t]{{1,8}}{_LOGIN}[^\n]{{0,80}}\nassociation:",  # gh, into a pipe
    rf"{_LOGIN}(?: commented)?{_ROLE} \u2022 {_WHEN}",  # gh, on a terminal
    rf"(?:#{{1,6}} )?\*{{0,2}}{_LOGIN}\*{{0,2}}{_ROLE}\s{{1,3}}(?:commented|replied) {_WHEN}",
    rf"{_LOGIN} \xb7 comment \xb7 ",
    rf"(?:#{{1,6}} |\*\*)(?:Comment|Reply|\u8bc4\u8bba)(?: #?[0-9]{{1,4}})?"
    rf" ?(?:by|from|{_DASH}) \*{{0,2}}{_LOGIN}",
    rf"#{{2,6}} (?![0-9v.]{{1,9}} |Update|Edit){_LOGIN} (?:{_DASH} |\(|(?=on )){_WHEN}",
)
_OPENING = re.compile(rf"\n {{0,4}}(?:{'|'.join(_OPENINGS)})")
_COMMENT = re.compile(rf"\n {{0,4}}(?:{'|'.join(_COMMENTS)})")
_PAGE_DATA = re.compile(r'<script type="application/json" data-target="react-app\.embeddedData">([^<]*)')
_QUOTATION = re.compile(r"(wrote:\s{1,8})?((?:\n {0,3}>[^\n]*)+)")
_TITLE_LINES = 40  # the most that can stand above the opening post: a page's menus


class Post(NamedTuple):
    author: str | None  # None if the text shows no authors, so that it may hold several people's posts
    text: str


def posts(text: str) -> list[Post]:
    """The opening post comes first. It is empty if the text has only the comments."""
    text = "\n" + text.removeprefix("\ufeff").replace("\r\n", "\n")
    found = _from_json(text) or _from_headings(text)
    return list(_without_quotations(found)) if found else [Post(None, text)]


def _author(match: re.Match[str]) -> str:
    return match[match.lastindex or 0].lower()


def _from_headings(text: str) -> list[Post]:
    headings = list(_COMMENT.finditer(text))
    ends = [*(heading.start() for heading in headings), len(text)]
    first = text[: ends[0]]
    found = [
        Post(_author(heading), text[heading.end() : end])
        for heading, end in zip(headings, ends[1:], strict=True)
    ]
    opening = _OPENING.search(first)
    if opening and first.count("\n", 0, opening.start()) < 10 * _TITLE_LINES:
        return [Post(_author(opening), first), *found]
    if found and not first.strip() and "association:" not in headings[0][0]:
        return found  # some layouts head the opening post like any other
    return [Post(OPENER, first), *found] if found else []


def _from_json(text: str) -> list[Post]:
    """What gh and GitHub's API write, and what the page of an issue carries."""
    if embedded := _PAGE_DATA.search(text):
        text = embedded[1]
    found: list[tuple[Post, bool]] = []
    position, decoder = 0, json.JSONDecoder(strict=False)
    while start := re.compile(r"\s*(?=[\[{])").match(text, position):
        try:
            value, position = decoder.raw_decode(text, start.end())
            found += _in_json(value)
        except (ValueError, RecursionError):
            return []
    if text[position:].strip() or not found:
        return []
    opening = next((post for post, has_title in found if has_title), None)
    if opening is None and "comments" in text[:20]:
        opening = Post(OPENER, "")
    return [opening or found[0][0], *(post for post, _ in found if post is not (opening or found[0][0]))]


def _in_json(value: object) -> Iterator[tuple[Post, bool]]:
    if isinstance(value, dict):
        if isinstance(body := value.get("body"), str):
            person = value.get("author") or value.get("user")
            login = person.get("login") if isinstance(person, dict) else person
            title = f"# {value['title']}\n" if "title" in value else ""
            opens = bool(title) or isinstance(value.get("comments"), list)
            author = login.lower()[:40] if isinstance(login, str) else OPENER if opens else "someone"
            yield Post(author, f"\n{title}{body}".replace("\r\n", "\n")), opens
        value = list(value.values())
    for each in value if isinstance(value, list) else ():
        yield from _in_json(each)


def _without_quotations(thread: list[Post]) -> Iterator[Post]:
    """People also put `>` before their own output, so a quotation goes only if it repeats an earlier post."""
    earlier: set[str] = set()

    def lines(text: str) -> list[str]:
        return [line for line in (" ".join(each.strip("> `").split()) for each in text.split("\n")) if line]

    def unless_repeated(quotation: re.Match[str]) -> str:
        quoted = lines(quotation[2])
        return (
            "\n" if quotation[1] or all(line in earlier for line in quoted[1:-1] or quoted) else quotation[0]
        )

    for post in thread:
        yield post._replace(text=_QUOTATION.sub(unless_repeated, post.text)) if earlier else post
        if len(thread) > 1:
            earlier.update(lines(post.text))
