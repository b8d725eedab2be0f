"""The links between the README, the docs and the source."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def tokens_of(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def links_of(page):
    for token in tokens_of(page):
        for child in token.children or ():
            if address := child.attrs.get("href") or child.attrs.get("src"):
                yield address


def anchors_of(page):
    """As GitHub makes them from the headings."""
    tokens = tokens_of(page)
    headings = [tokens[place + 1].content for place, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def is_broken(page, address):
    link = urlsplit(address)
    if link.scheme:
        return False
    target = page.parent / unquote(link.path) if link.path else page
    if not target.exists():
        return True
    return bool(link.fragment) and target.suffix == ".md" and unquote(link.fragment) not in anchors_of(target)


def broken_links(page):
    return [address for address in links_of(page) if is_broken(page, address)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_and_anchor_resolves(page):
    assert broken_links(page) == []


def test_a_missing_file_or_heading_is_found_in_prose_and_in_a_table(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# Run `it`, now\n\n[good](#run-it-now) ![bad](gone.png)\n\n| A |\n|---|\n| [bad](page.md#gone) |\n"
    )
    assert broken_links(page) == ["gone.png", "page.md#gone"]
