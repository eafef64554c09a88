"""What a pool leaves behind, whether or not it is closed."""

import gc
import gzip
from pathlib import Path

import psutil
import pytest

import vecgpu
from tests.pool.envs import Diarist, Moody, acts
from tests.pool.test_processes import start, wait_until
from tests.systems import IS_WINDOWS

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning"),
    pytest.mark.gymnasium_version,
]

ENDINGS = {
    "returns": "run()",
    "raises": "run(); 1 / 0",
    "in a child": "child = get_context(METHOD).Process(target=run); child.start(); child.join()",
}


def diaries(folder):
    return "".join(path.read_text() for path in folder.glob("diary*"))


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_pool_that_is_open_at_exit_closes_its_envs(tmp_path, ending):
    script = f"""
        import sys, vecgpu
        from multiprocessing import get_context
        from tests.pool.envs import Diarist
        def run():
            global envs
            envs = vecgpu.make_vec(Diarist, 3, "async", num_workers=2, folder=sys.argv[1])
            envs.reset()
            envs.step_async([0, 0, 0])
        METHOD = {"spawn" if IS_WINDOWS else "fork"!r}
        if __name__ == "__main__":
            {ENDINGS[ending]}
    """
    _, errors = start(tmp_path, script).communicate(timeout=120)
    assert errors.count("Traceback") == (ending == "raises")
    assert diaries(tmp_path) == "step close " * 3


@pytest.mark.parametrize("mode", ["async", "ray"])
def test_a_collected_pool_closes_its_envs(request, tmp_path, mode):
    if mode == "ray":
        request.getfixturevalue("ray_cluster")
    envs = vecgpu.make_vec(Diarist, 2, mode, num_workers=2, folder=tmp_path)
    envs.reset()
    envs.step([0, 0])
    envs.cycle = envs
    del envs
    gc.collect()
    assert diaries(tmp_path) == "step close " * 2


@pytest.mark.parametrize("start_method", ["spawn", "fork"])
def test_files_that_no_env_closes_are_complete(make_async, tmp_path, start_method):
    class Careless(Moody):
        def __init__(self):
            Careless.log = open(tmp_path / "log", "w")  # noqa: SIM115
            self.packed = gzip.open(tmp_path / "packed", "wt")  # noqa: SIM115
            self.marks = None
            for file in (self.log, self.packed):
                file.write("kept")

    with open(tmp_path / "mine", "w") as mine:
        mine.write("once")
        make_async(Careless, 1, start_method=start_method).close()
    assert (tmp_path / "log").read_text() == "kept"
    assert gzip.decompress((tmp_path / "packed").read_bytes()) == b"kept"
    assert (tmp_path / "mine").read_text() == "once"


def test_the_envs_before_a_constructor_that_raises_are_closed(tmp_path):
    with pytest.raises(ZeroDivisionError):
        vecgpu.make_vec([lambda: Diarist(tmp_path), lambda: 1 / 0], 2, "async", num_workers=1)
    assert diaries(tmp_path) == "close "


@pytest.mark.parametrize("copy", [True, False])
def test_close_gives_up_shared_memory_and_results_stay_readable(copy):
    def held():
        maps = Path("/proc/self/maps").read_text() if psutil.LINUX else ""
        return psutil.POSIX and psutil.Process().num_fds(), maps.count(" rw-s ")

    gc.collect()
    before = held()
    envs = vecgpu.make_vec(Moody, 4, "async", num_workers=2, copy=copy)
    pids, infos = envs.reset()
    want = pids.tolist(), infos["draw"].tolist()
    assert held()[1] > before[1] or not psutil.LINUX
    envs.close()
    assert held() == before
    assert "draw" in envs.info_space.spaces
    del envs
    assert (pids.tolist(), infos["draw"].tolist()) == want


def test_a_step_that_is_too_slow_for_close_does_not_cost_the_envs_theirs(make_async, tmp_path):
    envs = make_async(Moody, 2, num_workers=1, marks=tmp_path)
    envs.reset()
    envs.step_async(acts("", "hang"))
    wait_until((tmp_path / "hang").exists)
    envs.close()
    assert len(list(tmp_path.glob("closed*"))) == 2
