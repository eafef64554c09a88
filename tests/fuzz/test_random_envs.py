"""Random envs equal plain Python, or are refused with a reason."""

import pytest

from tests.fuzz import exits, lives
from tests.fuzz.judge import CALLS, verdicts
from tests.fuzz.programs import source_for
from vecgpu.compiler import ir
from vecgpu.compiler.codegen import simd
from vecgpu.kernel.backend import source

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("seeds", "is_optimised"), [(range(30), False), (range(40, 44), True)])
def test_kernels_equal_python(seeds, is_optimised):
    found = dict(zip(seeds, verdicts(map(source_for, seeds), is_optimised), strict=True))
    assert {seed: x.detail for seed, x in found.items() if x.outcome == "finding"} == {}
    assert sum(x.calls for x in found.values()) > 0.7 * CALLS * len(seeds)
    assert sum(x.has_lanes for x in found.values()) >= len(seeds) / 2


def test_kernels_with_exits_equal_python():
    found = dict(enumerate(exits.verdicts(range(20))))
    assert {seed: x.detail for seed, x in found.items() if x.outcome == "finding"} == {}
    assert sum(x.calls == exits.CALLS and x.exits > 10 for x in found.values()) >= 10


def test_whole_lives_equal_python():
    found = {seed: lives.verdict_for(seed) for seed in range(12)}
    assert {seed: x.detail for seed, x in found.items() if x.outcome == "finding"} == {}
    assert sum(x.calls >= lives.LATE for x in found.values()) >= 2


def test_a_mistake_in_the_lanes_alone_is_found(monkeypatch):
    def with_loose_comparisons(body):
        converted = simd.if_converted(body)
        for statement in ir.walk(converted or []):
            if isinstance(statement, ir.Compute) and statement.op == "lt":
                statement.op = "le"
        return converted

    monkeypatch.setattr(source, "if_converted", with_loose_comparisons)
    assert "finding" in {x.outcome for x in verdicts(map(source_for, range(6)))}
