"""Every snippet of the manual runs, and every link in it leads somewhere."""

import re
from pathlib import Path
from unittest import mock

import pytest

from autodiff.core.node import PRIMITIVES
from autodiff.numpy_api.registry import SCIPY_UFUNCS

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


def snippets(page):
    """Each is padded, so that a traceback gives its line in the page."""
    text = page.read_text(encoding="utf-8")
    blocks = [block for block in BLOCK.finditer(text) if block[1] == "python"]
    assert len(blocks) == text.count("```py")
    return ["\n" * text.count("\n", 0, block.start(2)) + block[2] for block in blocks]


def prose(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def links(page):
    targets = re.findall(r"\]\(([^)]+)\)", re.sub("`[^`]*`", "", prose(page)))
    return [target for target in targets if "://" not in target]


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", list(filter(snippets, PAGES)), ids=lambda page: page.name)
def test_snippets_run(page, tmp_path):
    namespace = {"__name__": "__main__"}
    # One page declares a primitive, which other tests must not find.
    with mock.patch.dict(PRIMITIVES), mock.patch.dict(SCIPY_UFUNCS):
        for number, snippet in enumerate(snippets(page)):
            (file := tmp_path / f"{number}.py").write_text(snippet, encoding="utf-8")  # to capture
            exec(compile(snippet, str(file), "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in PAGES[1:]} <= set(links(README))


def test_the_architecture_names_every_package_and_only_files_that_exist():
    text = prose(ROOT / "docs" / "architecture.md")
    packages = [path.parent.name for path in ROOT.glob("autodiff/*/__init__.py")]
    assert [name for name in packages if f"`autodiff/{name}/`" not in text] == []
    for path in re.findall(r"`([\w/]+\.py)`", text):
        assert (ROOT / path).exists() or (ROOT / "autodiff" / path).exists(), path
