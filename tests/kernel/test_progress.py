"""The line on stderr while compiling takes long."""

import io
import sys
import threading

import pytest

import vecgpu
from tests.kernel.envs import Base
from vecgpu.kernel import recompile
from vecgpu.kernel.backend import build, progress


class Log(io.StringIO):
    def __init__(self):
        super().__init__()
        self._has_grown = threading.Condition()

    def write(self, text):
        with self._has_grown:
            super().write(text)
            self._has_grown.notify_all()

    def wait_for(self, text):
        with self._has_grown:
            assert self._has_grown.wait_for(lambda: text in self.getvalue(), timeout=60)


class Terminal(Log):
    def isatty(self):
        return True

    def screen(self):
        line = ""
        for text in self.getvalue().split("\r"):
            line = text + line[len(text) :]
        return line.strip()


class Notebook(Terminal):
    __module__ = "ipykernel.iostream"


@pytest.fixture
def shown_on(monkeypatch):
    def use(stream, delay=0):
        monkeypatch.delenv("VECGPU_PROGRESS")
        monkeypatch.setattr(progress, "DELAY", delay)
        monkeypatch.setattr(sys, "stderr", stream)
        return stream

    threads = set(threading.enumerate())
    yield use
    assert set(threading.enumerate()) == threads


def test_a_terminal_shows_each_stage_and_is_left_clear(shown_on, monkeypatch, tmp_path):
    terminal = shown_on(Terminal())
    monkeypatch.setenv("VECGPU_CACHE_DIR", str(tmp_path))

    def hold(module, name, stage):
        original = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *x: terminal.wait_for(stage) or original(*x))

    hold(recompile, "compile_env", "(tracing)")
    hold(build, "_compile", "(building)")
    hold(recompile, "first_difference", "(comparing)")
    vecgpu.make_vec(Base, 3, "kernel")
    assert "\n" not in terminal.getvalue()
    assert terminal.screen() == ""


def test_a_log_gets_two_whole_lines(shown_on):
    log = shown_on(Log())
    with progress.stage("tracing"):
        log.wait_for("\n")
    first, last = log.getvalue().splitlines(keepends=True)
    assert first.startswith("vecgpu: compiling the env (tracing), ")
    assert last.startswith("vecgpu: compiled the env in ") and last.endswith(" s\n")


def test_a_notebook_keeps_one_line_that_says_how_it_ended(shown_on):
    notebook = shown_on(Notebook())
    with pytest.raises(KeyboardInterrupt), progress.stage("tracing"):
        notebook.wait_for("tracing")
        raise KeyboardInterrupt
    assert notebook.getvalue().count("\n") == 1
    assert notebook.screen().startswith("vecgpu: stopped compiling the env after ")


def test_nothing_is_shown_when_it_is_quick(shown_on):
    log = shown_on(Log(), delay=600)
    vecgpu.make_vec(Base, 3, "kernel")
    assert not log.getvalue()


@pytest.mark.parametrize("is_missing", [False, True])
def test_a_stream_that_is_closed_or_missing_is_no_error(shown_on, is_missing):
    (closed := io.StringIO()).close()
    shown_on(None if is_missing else closed)
    assert vecgpu.make_vec(Base, 3).vectorization_mode == "kernel"
