"""Tic-tac-toe by self-play, on PettingZoo's own env."""

import sys

from pettingzoo.classic import tictactoe_v3

import vecgpu

policy = vecgpu.train(tictactoe_v3.env, 300_000, seed=0)
scores = vecgpu.evaluate(policy, tictactoe_v3.env, 1000, opponent="random", seed=0)
print(scores)
if scores.wins < 0.8:
    sys.exit("The policy did not win four games in five against random play.")
