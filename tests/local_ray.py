"""The one way in which tests start Ray: on loopback, asking nothing of any other host."""

import contextlib
import sys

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
