"""The manual's commands, examples, files and links work, and its output is today's."""

import re

import pytest

from tests.manual import FENCE, PAGES, ROOT, RUNNERS, blocks_of

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@each_page
@pytest.mark.other_options
def test_a_page_can_be_followed(follow, page):
    follow(blocks_of(page))
    not_run = FENCE.sub(lambda m: "" if m[1] in RUNNERS else m[2], page.read_text("utf-8"))
    example = re.compile(r"^ *(?:\$ )?(?:planner \w+ |import planner).*", re.MULTILINE)
    assert example.findall(not_run) == []


def test_the_readme_lists_every_page():
    table = (ROOT / "README.md").read_text("utf-8").split("## Docs")[1]
    assert [own for own in PAGES[1:] if f"({own.relative_to(ROOT).as_posix()})" not in table] == []


@each_page
def test_links_and_scripts_lead_somewhere(page):
    text = page.read_text("utf-8")
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
    scripts = re.findall(r"\b(?:benchmarks|tests)/[\w/]+\.py", text)
    assert [name for name in scripts if not (ROOT / name).exists()] == []
