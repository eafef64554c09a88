import contextlib
import functools
import gc
import importlib.util
import os
from unittest import mock

import pytest

from tests.cached_traces import NOT_CACHED, by_way_of_the_cache
from tests.kept_kernels import cache_for_one_run
from tests.local_ray import ActorRecycler, local_ray
from tests.optimisation import mostly_unoptimised
from tests.systems import posix_only
from vecgpu.pool import actors


def pytest_addoption(parser):
    parser.addoption(
        "--optimised", action="store_true", help="as if every test were marked `optimised`"
    )
    parser.addoption(
        "--cached-traces", action="store_true", help="take every trace back out of the cache"
    )


def pytest_configure(config):
    """The user's cache is left alone. Builds are kept in VECGPU_CACHE_DIR, if that is set."""
    if not hasattr(config, "workerinput"):  # xdist's workers inherit the variables
        stack = contextlib.ExitStack()
        config.add_cleanup(stack.close)
        stack.enter_context(cache_for_one_run(kept=os.environ.get("VECGPU_CACHE_DIR")))
        stack.enter_context(mock.patch.dict(os.environ, SDL_VIDEODRIVER="dummy"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    is_optimised = item.config.option.optimised or item.get_closest_marker("optimised")
    with (
        contextlib.nullcontext() if is_optimised else mostly_unoptimised(),
        by_way_of_the_cache() if item.config.option.cached_traces else contextlib.nullcontext(),
    ):
        return (yield)


def pytest_terminal_summary(terminalreporter):
    for cause, count in NOT_CACHED.most_common():
        terminalreporter.line(f"{count} traces were not cached: {cause}")


@pytest.fixture
def stand_in(monkeypatch):
    """Replaces CuPy with its stand-in, and gives the pretend driver."""
    from tests.cuda import stand_in  # it imports torch, which most tests do without

    with stand_in.installed(monkeypatch) as driver:
        yield driver


@pytest.fixture(scope="session")
def ray_cluster(tmp_path_factory):
    with local_ray(tmp_path_factory.mktemp("home")) as ray:
        yield ray


@pytest.fixture(scope="module")
def actor_recycler(ray_cluster):
    with contextlib.closing(ActorRecycler(ray_cluster)) as recycler:
        yield recycler


@pytest.fixture
def recycled_actors(actor_recycler, monkeypatch):
    """Pools in "ray" mode reuse the processes of the module's earlier pools."""
    monkeypatch.setattr(actors, "require", lambda *_: actor_recycler)


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    """Ray goes last: its threads and descriptors stay, and other tests fork or count those."""
    for item in items:
        if _uses_ray(item):
            item.add_marker("ray")
        if any(_has_parameter(item, x) for m in item.iter_markers("slow_with") for x in m.args):
            item.add_marker("slow")
        if _has_parameter(item, "fork"):
            item.add_marker(posix_only)
    items.sort(key=_uses_ray)


def _uses_ray(item):
    return _has_parameter(item, "ray") or "ray_cluster" in item.fixturenames


def _has_parameter(item, id):
    return hasattr(item, "callspec") and f"-{id}-" in f"-{item.callspec.id}-"


def pytest_collection_finish():
    gc.freeze()  # or every full collection walks torch and all the tests


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not _has_gpu():
        pytest.skip("needs an NVIDIA GPU that CuPy can use")


@functools.cache
def _has_gpu():
    return bool(importlib.util.find_spec("cupy")) and importlib.import_module("cupy").is_available()
