"""The files and arguments that people give the command."""

import sys

import pytest

from vecgpu.cli import main
from vecgpu.cli.target import Target


@pytest.fixture
def package(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    folder = tmp_path / "gym_sized" / "envs"
    folder.mkdir(parents=True)
    (folder.parent / "__init__.py").write_text("")
    (folder / "__init__.py").write_text("from .sized import Sized\n")
    (folder.parent / "bases.py").write_text("from tests.kernel.envs import Base\n")
    (folder / "sized.py").write_text(
        "from ..bases import Base\n\nclass Sized(Base):\n    def __init__(self, size): ...\n"
    )
    yield folder
    for name in [name for name in sys.modules if name.startswith("gym_sized")]:
        del sys.modules[name]


def test_a_file_within_a_package(package, capsys):
    assert main(["source", f"{package}/sized.py:Sized", "size=3"]) == 0
    assert "self.x +=" in capsys.readouterr().out


@pytest.mark.parametrize(("given", "named"), [([], "'size'"), (["size=1", "sise=3"], "'sise'")])
def test_a_missing_or_unknown_argument_is_named(package, given, named, capsys):
    assert main(["check", f"{package}/sized.py:Sized", *given]) == 2
    message = capsys.readouterr().err
    assert named in message
    assert "NAME=VALUE" in message


def test_workers_get_a_file_whose_name_cannot_be_imported(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    file = tmp_path / "my-env.py"
    file.write_text("from tests.conformance.envs import Walk\n\nclass Mine(Walk):\n    mark = 7\n")
    with Target.load(f"{file}:Mine", {}).make(2, "async") as envs:
        assert envs.get_attr("mark") == (7, 7)
