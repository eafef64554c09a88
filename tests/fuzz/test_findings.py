"""What random envs have turned up, each cut down to a step of its own."""

from textwrap import dedent

import pytest

from tests.fuzz.judge import CALLS, verdicts
from tests.fuzz.programs import source_with

# The state, as `__init__` sets it, and the step.
FINDINGS = {
    "a deep copy of nested objects": (
        "self.body = Body(0.5, 0)",
        """
        twin = copy.deepcopy(self.body)
        twin.part.level += x
        self.body.part.level += 1
        self.seen = twin.energy
        """,
    ),
    "a Counter is updated from a dict, and forgives a missing key": (
        "self.counts = collections.Counter()",
        """
        self.counts.update({a % 3: 2, 1: a > 5})
        del self.counts[a % 4]
        """,
    ),
    "the symmetric difference of sets": ("self.items = {1, 2}", "self.items ^= {a % 4, 2}"),
    "a constant that is written in place on some paths only": (
        "self.v = np.zeros(3)",
        """
        for n in range(a % 4):
            if x > 1:
                break
            self.v = np.full(3, x)
        else:
            self.v[0] = 1
        """,
    ),
    "a function of a dtype that varies": ("pass", "self.seen = np.nan_to_num(x if a % 2 else y)"),
}


@pytest.fixture(scope="module")
def found():
    sources = [source_with(*map(dedent, row)) for row in FINDINGS.values()]
    return dict(zip(FINDINGS, verdicts(sources), strict=True))


@pytest.mark.parametrize("name", FINDINGS)
def test_equals_python(found, name):
    assert (found[name].detail, found[name].calls) == ("", CALLS)
