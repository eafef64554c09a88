"""Every operator and function against plain Python and NumPy."""

import ast
import importlib
import logging
import re
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Space

from tests.compiler import cases, samples
from tests.compiler.oracle import NAMES, assert_rows_match
from tests.optimisation import UNOPTIMISED
from vecgpu.compiler import library
from vecgpu.compiler.objects.operators import OPERATORS
from vecgpu.compiler.values import registry
from vecgpu.kernel.backend import build, cpu

# A `cases*.py` has groups of rows in SMALL and LARGE. CALLED_IN names the test files whose envs
# call the table entries that no row can, and INDIRECT the entries that are never called by name.
HERE = Path(__file__).parent
CASES = [importlib.import_module(f"{__package__}.{x.stem}") for x in sorted(HERE.glob("cases*.py"))]
SMALL = {name: rows for x in CASES for name, rows in getattr(x, "SMALL", {}).items()}
LARGE = {name: rows for x in CASES for name, rows in getattr(x, "LARGE", {}).items()}
CALLERS = [HERE / name for x in CASES for name in getattr(x, "CALLED_IN", ())]
INDIRECT = {name for x in CASES for name in getattr(x, "INDIRECT", ())}
ROWS = [row for group in (*SMALL.values(), *LARGE.values()) for row in group]

library.load()


@pytest.fixture
def unoptimised(monkeypatch):
    """Optimising kernels this large takes ten times as long. The other tests do it."""
    monkeypatch.setattr(cpu, "load_library", lambda text: build.load_library(text, UNOPTIMISED))


def marked(groups):
    """What a space's methods do is up to Gymnasium's version."""
    for name, rows in groups.items():
        calls = (re.search(r"\b(BOX|DISCRETE|MULTI_\w+)\b", row.expression) for row in rows)
        yield pytest.param(name, marks=[pytest.mark.gymnasium_version] if any(calls) else [])


@pytest.mark.parametrize("group", list(marked(SMALL)))
def test_equals_python_in_lanes_and_alone(group, unoptimised):
    assert_rows_match(SMALL[group])


@pytest.mark.parametrize("group", list(marked(LARGE)))
def test_equals_python_outside_the_lanes(group, unoptimised):
    assert_rows_match(LARGE[group], width=256)


@pytest.mark.optimised
def test_default_precision_is_within_an_ulp():
    assert_rows_match(cases.APPROXIMATED, precision="float64")


def nodes_in(*sources):
    return [node for source in sources for node in ast.walk(ast.parse(source))]


def test_every_operator_has_a_row():
    used = set(map(type, nodes_in(*(row.expression for row in ROWS))))
    assert not OPERATORS.keys() - used


def attributes_in(source):
    return {node.attr for node in nodes_in(source) if isinstance(node, ast.Attribute)}


def test_every_method_has_a_row():
    """An array's methods need a row whose first operand is one. Others are known by name."""
    names = INDIRECT.union(*(attributes_in(file.read_text()) for file in CALLERS))
    used = set()
    for row in ROWS:
        names |= attributes_in(row.expression)
        for _, shape in map(samples.parse, row.operands[:1]):
            kind = np.generic if shape is None else np.ndarray
            used |= {(kind, name) for name in attributes_in(row.expression)}
    others = {kind for kind, _ in registry.MEMBERS} - {np.generic, np.ndarray}
    used |= {(kind, name) for kind in others for name in names}
    assert not {entry.name for key, entry in registry.MEMBERS.items() if key not in used}


def test_every_function_has_a_row_or_an_env_that_calls_it():
    spaces = {name: type(x) for name, x in NAMES.items() if isinstance(x, Space)}
    scopes = [({**NAMES, **spaces}, [row.expression for row in ROWS])]
    for file in CALLERS:
        names = vars(importlib.import_module(f"{__package__}.{file.stem}"))
        unbound = {k: type(x) for k, x in names.items() if isinstance(x, Space | logging.Logger)}
        scopes.append(({**names, **unbound}, [file.read_text()]))
    used = set()
    for names, sources in scopes:
        for call in (node for node in nodes_in(*sources) if isinstance(node, ast.Call)):
            name = ast.unparse(call.func)
            if all(part.isidentifier() for part in name.split(".")):
                with suppress(NameError, AttributeError):  # a method of a local
                    used.add(id(eval(name, names)))
    entries = {**registry.FUNCTIONS, **registry.GLOBAL_DRAWS}
    missing = {entry.name for key, entry in entries.items() if key not in used}
    assert {name.rpartition(".")[2] for name in missing} - INDIRECT == set()
