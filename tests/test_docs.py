"""The code in the docs runs, and their links lead somewhere."""

import re
import subprocess
import sys

import pytest

from tests.scripts import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
# Their `py` blocks need the trainer's own set-up, so tests/adapters runs those.
TRAINER_PAGES = {"docs/how-to/rllib.md", "docs/how-to/rlpyt.md"}
# These import torch, or build large kernels.
SLOW_PAGES = [
    "README.md",
    "docs/tutorial.md",
    "docs/how-to/many-agents.md",
    "docs/how-to/rlpyt.md",
    "docs/how-to/sb3.md",
    "docs/how-to/self-play.md",
    "docs/how-to/train.md",
    "docs/how-to/own-loop.md",
    "docs/reference/envs.md",
    "docs/reference/multi-agent-env.md",
]
MARKS = dict.fromkeys(SLOW_PAGES, pytest.mark.slow) | {"docs/how-to/gpu.md": pytest.mark.cuda}


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def code_of(page, language="python"):
    return "\n".join(re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S))


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, marks=MARKS.get(name_of(page), ())) for page in filter(code_of, PAGES)],
    ids=name_of,
)
def test_a_pages_code_runs_from_top_to_bottom(page, tmp_path):
    script = tmp_path / "page.py"
    script.write_text(code_of(page))
    command = [sys.executable, script]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    assert "FallbackWarning" not in result.stderr
    assert code_of(page, "console") in result.stdout  # the output that the page shows


def test_only_the_trainers_pages_have_code_that_is_not_run_here():
    assert {name_of(page) for page in PAGES if code_of(page, "py")} == TRAINER_PAGES


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in titles]


def test_the_pages_that_the_source_names_exist():
    folders = "vecgpu", "adapters", "examples", "benchmarks"
    sources = [path.read_text() for folder in folders for path in ROOT.glob(f"{folder}/**/*.py")]
    named = set(re.findall(r"docs/[\w/-]+\.md", "".join(sources)))
    assert named and named <= set(map(name_of, PAGES))
