"""The PPO example learns under torchrun, with each rank on its own streams."""

import importlib
import os
import subprocess
import sys

import pytest
import torch

import vecgpu
from tests.scripts import ROOT

EXAMPLES = ROOT / "examples"

# torchrun looks up the machine's name for its log, whatever addresses it is given.
TORCHRUN = """
import socket
socket.getfqdn = lambda name="": "127.0.0.1"
from torch.distributed.run import main
main()
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_ranks_learn_cartpole_and_end_with_the_same_weights(tmp_path):
    # The ranks meet through files: torch's TCP store listens on every interface, and asks the
    # name server about each client.
    command = [
        *(sys.executable, "-c", TORCHRUN, "--nproc-per-node=2", "--local-addr=127.0.0.1"),
        *("--rdzv-backend=c10d", "--rdzv-conf=store_type=file"),
        f"--rdzv-endpoint={tmp_path / 'agents'}",
        str(EXAMPLES / "ppo_sharded.py"),
        f"--init-method={(tmp_path / 'ranks').as_uri()}",
    ]
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
    output = subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, check=True).stdout
    returns = [float(line.split()[-1]) for line in output.splitlines() if "mean return" in line]
    assert returns[0] < 100 < 475 <= returns[-1]
    first, second = sorted(line for line in output.splitlines() if line.startswith("Rank"))
    assert first.startswith("Rank 0 had 256 copies")
    assert second == first.replace("Rank 0", "Rank 1")


def test_the_shards_together_are_the_unsharded_batch(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    shard = importlib.import_module("ppo_sharded").shard
    parts = [shard(20, 7, rank, 3, device="cpu")[1] for rank in range(3)]
    whole, _ = vecgpu.make_vec("CartPole-v1", 20, device="cpu").reset(seed=7)
    assert torch.equal(torch.cat(parts), whole)
