"""What random envs have turned up, each cut down to a step of its own."""

from textwrap import dedent

import pytest

from tests.fuzz.judge import CALLS, verdicts
from tests.fuzz.programs import source_with

pytestmark = pytest.mark.optimised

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
    "what was added before an iterator failed stays": (
        "self.items, self.counts, self.queue = [], {}, collections.deque(maxlen=5)",
        """
        try:
            self.items += (6 // (a % 4 - n) for n in range(3))
        except ZeroDivisionError:
            self.items = self.items[-4:]
        try:
            self.counts.update((n, 6 // (a % 4 - n)) for n in range(3))
        except ZeroDivisionError:
            self.queue += [a]
        """,
    ),
    "an iterator sees what it has added": (
        "self.items, self.counts = [1, 2], {}",
        """
        self.items.extend(n + a for n in self.items if len(self.items) < 6)
        self.items.extend(n for n in (a, 3, a) if n not in self.items)
        self.items = self.items[-3:]
        self.counts.update((n, self.counts.get(n, 0) + 1) for n in (a % 3, 1, 1))
        """,
    ),
    "a loop may change its deque as it leaves": (
        "self.queue = collections.deque([1, 2], maxlen=5)",
        """
        self.queue.append(a)
        for n in self.queue:
            if n % 3 == b:
                self.queue.remove(n)
                break
        """,
    ),
    "np.put stops at a bad index": (
        "self.v = np.zeros(3)",
        """
        try:
            np.put(self.v, [0, a % 5], x)
        except IndexError:
            pass
        """,
    ),
    "an intersection has the types that Python gives it": (
        "pass",
        """
        ints, others = {1, 2, a % 4}, {np.int64(1), b % 3, b % 5}
        self.seen = ints & others, others & ints, ints.intersection([b, b % 2, b % 3, b % 5])
        """,
    ),
    "a function of a dtype that varies": ("pass", "self.seen = np.nan_to_num(x if a % 2 else y)"),
}


@pytest.fixture(scope="module")
def found():
    sources = [source_with(*map(dedent, row)) for row in FINDINGS.values()]
    return dict(zip(FINDINGS, verdicts(sources), strict=True))


@pytest.mark.parametrize("change", ["append(a)", "rotate(1)"])
@pytest.mark.parametrize("start", ["", "self.queue.append(a)"])
def test_a_deque_that_changes_but_keeps_its_length_in_a_loop_is_refused(start, change):
    step = f"{start}\nfor n in self.queue:\n\tif n > a: self.queue.{change}"
    (verdict,) = verdicts([source_with("self.queue = collections.deque([1, 2], maxlen=4)", step)])
    assert "deque changes while it is iterated over" in verdict.detail


def test_a_handler_never_sees_the_order_of_a_set():
    step = "try:\n\tfor n in {0, a}: self.v[n] = 1\nexcept IndexError: pass"
    (verdict,) = verdicts([source_with("self.v = np.zeros(3)", step)])
    assert "order of a set" in verdict.detail


def test_a_handler_never_sees_an_assignment_that_numpy_would_have_half_made():
    step = "try: self.v[:] = [1, a * 20, 3]\nexcept OverflowError: pass"
    (verdict,) = verdicts([source_with("self.v = np.zeros(3, np.int8)", step)])
    assert verdict.detail.startswith("the kernel raises OverflowError")


@pytest.mark.parametrize("name", FINDINGS)
def test_equals_python(found, name):
    assert (found[name].detail, found[name].calls) == ("", CALLS)
