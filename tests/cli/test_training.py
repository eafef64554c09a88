"""`vecgpu train` and `vecgpu evaluate`."""

import os
import sys
from pathlib import Path

import pytest

from tests.scripts import ROOT
from vecgpu.cli import main, training

CATCH = f"{ROOT}/examples/catch.py:Catch"


@pytest.fixture
def vecgpu(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return lambda *arguments: (main(arguments), *capsys.readouterr())


@pytest.mark.slow
def test_a_class_leaves_a_policy_a_curve_and_a_video(vecgpu, tmp_path):
    status, output, errors = vecgpu("train", CATCH, "target=8", "seed=0")
    assert status == 0 and "return: 8" in errors
    for name in ("policy.safetensors", "curve.png", "video.mp4"):
        assert f"runs/Catch-1/{name}" in output
        assert (tmp_path / "runs/Catch-1" / name).stat().st_size > 1000
    status, output, _ = vecgpu("evaluate", "runs/Catch-1", CATCH, "episodes=50", "seed=0")
    assert status == 0 and float(output.split()[2]) > 7.5 and "50 episodes" in output


def test_each_run_has_a_new_folder_unless_one_is_named(vecgpu):
    run = "train", "tests.training.envs:Queue", "num_envs=8"
    assert f"{Path('runs/Queue-1')}{os.sep}" in vecgpu(*run, "steps=1")[1]
    output = vecgpu(*run, "steps=1")[1]
    assert f"{Path('runs/Queue-2')}{os.sep}" in output and "No video" in output
    output = vecgpu(*run, "steps=200", "run_dir=runs/Queue-1")[1]
    assert "Resuming" in output and "256 steps" in output


def test_runs_that_start_together_have_different_folders(vecgpu):
    assert training._new_folder("Queue") != training._new_folder("Queue")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "CartPole-v1", "gamma=2"], "gamma must be"),
        (["train", "CartPole-v1", "epochs=0"], "epochs must be"),
        (["train", "CartPole-v1", "lr=0.1"], "'lr'"),
        (["train", "Nothing-v0"], "doesn't exist"),
        (["evaluate", "nothing", "CartPole-v1"], "There is no file nothing"),
        (["evaluate", __file__, "CartPole-v1"], "is damaged"),
        (
            ["evaluate", f"{ROOT}/tests/training/stored/errand-v1.safetensors", "CartPole-v1"],
            "made for",
        ),
    ],
)
def test_mistakes_need_no_traceback(vecgpu, arguments, message, tmp_path):
    status, _, errors = vecgpu(*arguments)
    assert status == 2 and message in errors
    assert not list(tmp_path.iterdir())


def test_a_game_is_trained_and_played_against_an_opponent(vecgpu):
    game = "tests.training.games:Nim", "opponent=random", "vectorization_mode=sync"
    status, output, errors = vecgpu("train", *game, "steps=1")
    assert status == 0 and str(Path("runs/Nim-1/video.mp4")) in output and "player_1" in errors
    status, output, _ = vecgpu("evaluate", "runs/Nim-1", *game)
    assert status == 0 and "as player_1" in output and "draws 0.0%" in output
