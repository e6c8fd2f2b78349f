"""Relative links lead somewhere, and the README leads to every page."""

import pytest
from manual.pages import PAGES, ROOT, anchors, links, name_of


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_and_anchors_resolve(page):
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_links_to_every_page():
    linked = {link.partition("#")[0] for link in links(ROOT / "README.md")}
    linked |= {f"docs/{link}" for link in links(ROOT / "docs" / "results.md")}
    assert {name_of(page) for page in PAGES if page.parent != ROOT} - linked == set()
