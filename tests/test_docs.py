"""Each page's Python examples run, in order and in one namespace, and its links lead somewhere."""

import re
import warnings
from pathlib import Path

import click
import pytest

import featpress as fp
from featpress.cli import main

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLES = {
    page: re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M) for page in PAGES
}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLES[page]], ids=lambda page: page.name
)
def test_examples_run(in_tmp_path, page):
    for library in re.findall(r"^(?:import|from) (\w+)", "".join(EXAMPLES[page]), re.M):
        pytest.importorskip(library)
    namespace = {}
    with warnings.catch_warnings(action="error", category=fp.RecoveryWarning):
        for example in EXAMPLES[page]:
            exec(compile(example, str(page), "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_commands_exist(page):
    text = page.read_text()
    for target in re.findall(r"\]\(([^)#:]+)[#)]", text):
        assert (page.parent / target).exists(), target
    for block in re.findall(r"^```sh\n(.*?)^```", text, re.S | re.M):
        for name, arguments in re.findall(r"^featpress (\w+)([^#\n]*)", block, re.M):
            command = main.get_command(click.Context(main), name)
            known = {
                option
                for parameter in command.params
                for option in parameter.opts + parameter.secondary_opts
            }
            assert set(re.findall(r" (--?[a-z][\w-]*)", arguments)) <= known
