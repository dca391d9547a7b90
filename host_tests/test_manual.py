"""The manual stays short, its links have targets, and the commands that it shows exist."""

import re
import shlex
from importlib import import_module
from pathlib import Path
from pkgutil import walk_packages

import pytest

from wakepost_tools import commands

ROOT = Path(__file__).parent.parent
README = ROOT / "README.md"
PAGES = sorted(ROOT.glob("docs/**/*.md"))
MAX_WORDS = 24_000


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def links(page):
    """Each link within the project, as its file and its anchor."""
    targets = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return {((page.parent / name).resolve() if name else page, anchor) for name, anchor in targets}


def anchors(page):
    """The anchors that GitHub makes from the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [README, ROOT / "CHANGELOG.md", *PAGES], ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading_that_exist(page):
    broken = [
        f"{file.name}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_readme_links_to_every_page():
    assert set(PAGES) - {file for file, _ in links(README)} == set()


def test_the_manual_is_short():
    assert sum(len(page.read_text().split()) for page in [README, *PAGES]) <= MAX_WORDS


def test_every_command_and_option_that_the_manual_shows_exists():
    for module in walk_packages(commands.__path__, f"{commands.__name__}."):
        import_module(module.name)
    text = "".join(page.read_text() for page in [README, ROOT / "CHANGELOG.md", *PAGES])
    for line in re.findall(r"(?:^|^\$ |`)wakepost ([a-z][^`\n]*)", text, flags=re.MULTILINE):
        command, words = commands.wakepost, shlex.split(line, comments=True)
        while words and hasattr(command, "commands") and not words[0].startswith("-"):
            command = command.commands[words.pop(0)]
        options = {name for option in command.params for name in option.opts + option.secondary_opts}
        assert {word for word in words if re.match("--?[a-z]", word)} <= options | {"--help"}, line
