import pytest

from vecgpu.kernel import recompile


@pytest.fixture
def compilations(monkeypatch):
    """A list that grows each time an env's source is compiled."""
    calls, original = [], recompile.compile_env
    monkeypatch.setattr(recompile, "compile_env", lambda r: calls.append(r) or original(r))
    return calls
