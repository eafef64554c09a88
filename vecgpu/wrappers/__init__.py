"""Vector wrappers for NumPy, torch and CuPy results, in every autoreset mode."""

from vecgpu.wrappers.actions import ClipAction, RescaleAction
from vecgpu.wrappers.episode_statistics import RecordEpisodeStatistics
from vecgpu.wrappers.observations import (
    FlattenObservation,
    FrameStackObservation,
    NormalizeObservation,
)
from vecgpu.wrappers.rewards import ClipReward, NormalizeReward

__all__ = [
    "ClipAction",
    "ClipReward",
    "FlattenObservation",
    "FrameStackObservation",
    "NormalizeObservation",
    "NormalizeReward",
    "RecordEpisodeStatistics",
    "RescaleAction",
]

# Pickles then name the public module.
for _name in __all__:
    globals()[_name].__module__ = __name__
