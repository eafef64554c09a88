import pytest

from vecgpu.kernel import upkeep


@pytest.fixture
def compilations(monkeypatch):
    """A list that grows each time an env's source is compiled."""
    calls, original = [], upkeep.compile_env
    monkeypatch.setattr(upkeep, "compile_env", lambda r: calls.append(r) or original(r))
    return calls
