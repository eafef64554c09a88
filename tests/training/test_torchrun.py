"""Two processes train one policy under torchrun, with gloo on loopback."""

import os
import subprocess
import sys

import pytest

import vecgpu
from tests.scripts import ROOT
from tests.training.helpers import assert_same_weights

# torchrun looks up the machine's name for its log, whatever addresses it is given.
TORCHRUN = """
import socket
socket.getfqdn = lambda name="": "127.0.0.1"
from torch.distributed.run import main
main()
"""
# The ranks meet through files: torch's TCP store listens on every interface, and asks the name
# server about each client.
SCRIPT = """
import functools, os, pathlib, signal
import numpy as np
from torch import distributed
import vecgpu

rank = int(os.environ["RANK"])
distributed.init_process_group = functools.partial(
    distributed.init_process_group, init_method=pathlib.Path("ranks").absolute().as_uri(),
    rank=rank, world_size=2,
)
train = functools.partial(vecgpu.train, "CartPole-v1", num_envs=32, progress=False)
note = lambda update: np.save(f"states-{rank}.npy", update.envs.state_arrays["state"])
train(target=150, steps=1e5, callback=note).save(f"unseeded-{rank}")
# One rank's callback stops both.
train(seed=0, run_dir="run", callback=lambda update: rank == 0 or update.steps < 3000)
signal.signal(signal.SIGINT, signal.default_int_handler)
interrupt = lambda update: rank == 0 or update.steps < 4000 or signal.raise_signal(signal.SIGINT)
assert train(run_dir="run", callback=interrupt).history["steps"][-1] == 4096
train(6000, run_dir="run").save(f"resumed-{rank}")
train(6000, seed=0).save(f"whole-{rank}")
from tests.training.games import Nim
game = {"opponent": "random", "num_envs": 3, "vectorization_mode": "sync", "progress": False}
vecgpu.train(Nim, 400, **game).save(f"game-{rank}")
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_ranks_learn_together_and_resume(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [
        *(sys.executable, "-c", TORCHRUN, "--nproc-per-node=2", "--local-addr=127.0.0.1"),
        *("--rdzv-backend=c10d", "--rdzv-conf=store_type=file"),
        *(f"--rdzv-endpoint={tmp_path / 'agents'}", "script.py"),
    ]
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
    env["PYTHONPATH"] = os.pathsep.join([*env.get("PYTHONPATH", "").split(os.pathsep), str(ROOT)])
    subprocess.run(command, env=env, cwd=tmp_path, check=True, timeout=300)

    def load(name):
        return vecgpu.Policy.load(tmp_path / name)

    assert (tmp_path / "states-0.npy").read_bytes() != (tmp_path / "states-1.npy").read_bytes()
    assert_same_weights(load("unseeded-0"), load("unseeded-1"))
    assert vecgpu.evaluate(load("unseeded-0"), "CartPole-v1", seed=0).returns.mean() > 100
    assert_same_weights(load("game-0")["player_1"], load("game-1")["player_1"])
    assert load("whole-0").history["steps"][0] == 2 * 32 * 16
    for name in ("whole-1", "resumed-0", "resumed-1", "run/policy.safetensors"):
        assert_same_weights(load(name), load("whole-0"))
