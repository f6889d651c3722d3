"""The manual's links, those that the source makes to it, and the names that it calls public."""

import re
from importlib import import_module
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]
PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").rglob("*.md"))]


def prose_of(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    broken = [
        (target, anchor)
        for target, anchor in links_of(page)
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]
    assert broken == []


def test_the_readme_leads_to_each_main_page_and_those_to_each_topic():
    main_pages = set((CHECKOUT / "docs").glob("*.md"))
    assert main_pages <= {target for target, _ in links_of(PAGES[0])}
    topics = set((CHECKOUT / "docs/topics").iterdir())
    assert topics - {target for page in main_pages for target, _ in links_of(page)} == set()


def test_the_pages_that_the_source_and_the_examples_name_exist():
    folders = [CHECKOUT / name for name in ("slurm_plugin", "submit", "templates", "configs")]
    files = [path for folder in folders for path in folder.rglob("*.*") if path.suffix != ".pyc"]
    named = {page for path in files for page in re.findall(r"docs/[\w/-]+\.md", path.read_text())}
    assert named
    assert [page for page in named if not (CHECKOUT / page).exists()] == []


def test_the_public_python_names_exist_and_the_example_runs(capsys):
    section = (CHECKOUT / "docs/reference.md").read_text().partition("\n## Python")[2]
    rows = re.findall(r"(?m)^\| `([\w.]+)` \| (.*?) \|", section)
    assert rows
    for name, names in rows:
        module = import_module("slurm_plugin.node.fairpack_job" if name == "fairpack_job" else name)
        assert [each for each in re.findall(r"\w+", names) if not hasattr(module, each)] == []
    exec(re.search(r"(?s)```python\n(.*?)```", section)[1], {})
    assert "lab-b" in capsys.readouterr().out
