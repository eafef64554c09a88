"""The one way in which tests start Ray: on loopback, asking nothing of any other host."""

import contextlib
import functools
import sys
from types import SimpleNamespace

import pytest

_BEFORE_IMPORT = {
    # Otherwise Ray probes a public address to learn its own. Linux honours this too.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_AUTO_CONNECT": "0",
}


@contextlib.contextmanager
def local_ray(scratch_home):
    assert "ray" not in sys.modules, "Ray reads its settings as it is imported"
    with pytest.MonkeyPatch.context() as patch:
        for name, value in _BEFORE_IMPORT.items():
            patch.setenv(name, value)
        ray = pytest.importorskip("ray")
        from ray._private.node import Node

        # That server asks cloud metadata services about the machine. `setattr` fails if it is gone.
        patch.setattr(Node, "start_api_server", lambda *args, **kwargs: None)
        (scratch_home / "ray_bootstrap_config.yaml").write_text("{}")
        patch.setenv("HOME", str(scratch_home))
        ray.init(
            address="local",
            num_cpus=2,
            num_gpus=0,
            resources={"TPU": 0},
            include_dashboard=False,
            object_store_memory=200 << 20,
        )
        try:
            assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
            yield ray
        finally:
            ray.shutdown()


class ActorRecycler:
    """Stands for `ray` in a pool, and gives a new actor the process of one that was stopped.

    A process takes a second to start. What it inherits and how it ends are for tests/pool to
    check, which does without this.
    """

    def __init__(self, ray):
        self._ray, self._stopped = ray, []

    def __getattr__(self, name):
        return getattr(self._ray, name)

    def remote(self, kind):
        def options(**options):
            return SimpleNamespace(remote=functools.partial(self._start, kind, options))

        return SimpleNamespace(options=options)

    def _start(self, kind, options, *args):
        if not self._stopped:
            return self._ray.remote(kind).options(**options).remote(*args)
        actor = self._stopped.pop()
        self._ray.get(actor.__ray_call__.remote(_start_afresh, *args))
        return actor

    def kill(self, actor):
        self._stopped.append(actor)

    def close(self):
        for actor in self._stopped:
            self._ray.kill(actor)


def _start_afresh(actor, *args):
    vars(actor).clear()
    actor.__init__(*args)
