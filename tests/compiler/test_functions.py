"""Every operator and function against plain Python and NumPy."""

import ast
import logging
import random
import warnings
from pathlib import Path

import pytest

from tests.compiler import cases, samples
from tests.compiler.oracle import NAMES, assert_rows_match
from vecgpu.compiler.library import table
from vecgpu.compiler.operators import OPERATORS
from vecgpu.kernel import build

ROWS = [row for group in (*cases.SMALL.values(), *cases.LARGE.values()) for row in group]


@pytest.fixture
def unoptimised(monkeypatch):
    """Optimising kernels this large takes ten times as long. The other tests do it."""
    monkeypatch.setattr(build, "FLAGS", (*build.FLAGS, "-O0", "-Dalways_inline="))


@pytest.mark.parametrize("group", cases.SMALL)
def test_equals_python_in_lanes_and_alone(group, unoptimised):
    assert_rows_match(cases.SMALL[group])


@pytest.mark.parametrize("group", cases.LARGE)
def test_equals_python_outside_the_lanes(group):
    assert_rows_match(cases.LARGE[group], width=256)


def test_default_precision_is_within_an_ulp():
    assert_rows_match(cases.APPROXIMATED, precision="float64")


def nodes_in(*sources):
    return [node for source in sources for node in ast.walk(ast.parse(source))]


def test_every_operator_has_a_row():
    used = set(map(type, nodes_in(*(row.expression for row in ROWS))))
    assert not OPERATORS.keys() - used


def test_every_method_has_a_row():
    used = set()
    for row in ROWS:
        names = {node.attr for node in nodes_in(row.expression) if isinstance(node, ast.Attribute)}
        kinds = {"list", "dict", "Generator"}
        for _, shape in map(samples.parse, row.operands[:1]):
            kinds.add("generic" if shape is None else "ndarray")
        used |= {f"{kind}.{name}" for kind in kinds for name in names}
    assert not {entry.name for entry in table.MEMBERS.values()} - used


def test_every_function_has_a_row_or_an_env_that_calls_it():
    files = [Path(__file__).with_name(f"test_{name}.py") for name in ("draws", "consent")]
    sources = [*(row.expression for row in ROWS), *(file.read_text() for file in files)]
    names = {**NAMES, "logging": logging, "random": random, "warnings": warnings}
    names |= {"LOGGER": logging.Logger, "space": NAMES["spaces"].Space}
    spaces = {name: type(x) for name, x in NAMES.items() if isinstance(x, names["space"])}
    used = set()
    for call in (node for node in nodes_in(*sources) if isinstance(node, ast.Call)):
        try:
            callee = eval(ast.unparse(call.func), {**names, **spaces})
        except Exception:  # a method of a local
            continue
        used.add(id(callee))
    entries = {**table.FUNCTIONS, **table.GLOBAL_DRAWS}
    missing = {entry.name for key, entry in entries.items() if key not in used}
    # `reset` calls the first two, and the substitutes for `seed` call the third.
    assert {name.rpartition(".")[2] for name in missing} == {"super", "reset", "reseed"}
