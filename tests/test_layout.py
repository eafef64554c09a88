"""Limits that keep the package easy to find one's way in. `.importlinter` orders the folders."""

import collections
import re

import grimp
import pytest

from tests.scripts import ROOT


@pytest.fixture(scope="module")
def circles():
    """Each largest group of modules that all import each other, at any remove and in any way."""
    graph = grimp.build_graph("vecgpu", cache_dir=None)
    reached = {module: graph.find_upstream_modules(module) for module in graph.modules}
    assert "vecgpu.errors" in reached["vecgpu.api.make"]
    groups = {
        frozenset({module, *(other for other in others if module in reached[other])})
        for module, others in reached.items()
    }
    return [sorted(group) for group in groups if len(group) > 1]


def folder_of(module):
    path = ROOT.joinpath(*module.split("."))
    return path if (path / "__init__.py").exists() else path.parent


def test_no_import_circle_crosses_folders(circles):
    assert [circle for circle in circles if len(set(map(folder_of, circle))) > 1] == []


def test_no_import_circle_has_more_than_six_modules(circles):
    assert [circle for circle in circles if len(circle) > 6] == []


def test_at_most_five_modules_lie_loose():
    assert 0 < len(list(ROOT.glob("vecgpu/*.py"))) <= 5


def test_no_folder_has_more_than_twenty_five_modules():
    modules = [*ROOT.glob("vecgpu/**/*.py"), *ROOT.glob("adapters/**/*.py")]
    sizes = collections.Counter(module.parent for module in modules)
    assert {folder: size for folder, size in sizes.items() if size > 25} == {}


def test_the_package_imports_no_adapter():
    """They lie outside its folder, so import-linter cannot follow their installed name."""
    pattern = re.compile(r"^\s*(from|import) vecgpu(\.| import .*)adapters", re.M)
    assert [path for path in ROOT.glob("vecgpu/**/*.py") if pattern.search(path.read_text())] == []
