"""The multi-particle envs, as kernels. The rules, constants and ids are mpe2's."""

from vecgpu.envs.mpe.competitive import Adversary, Push, Tag
from vecgpu.envs.mpe.cooperative import Reference, Simple, SpeakerListener, Spread

__all__ = ["Adversary", "Push", "Reference", "Simple", "SpeakerListener", "Spread", "Tag"]

SCENARIOS = {
    "mpe/simple-v3": Simple,
    "mpe/simple_adversary-v3": Adversary,
    "mpe/simple_push-v3": Push,
    "mpe/simple_reference-v3": Reference,
    "mpe/simple_speaker_listener-v4": SpeakerListener,
    "mpe/simple_spread-v4": Spread,
    "mpe/simple_tag-v4": Tag,
}
for _scenario in SCENARIOS.values():
    _scenario.__module__ = __name__  # snapshots record it, so it is the public one

# Arguments that some of mpe2's envs take. The classes here do only what their defaults do.
MPE2_DEFAULTS = {
    "benchmark_data": False,
    "curriculum": False,
    "terminate_on_success": False,
    "num_agent_neighbors": None,
    "num_landmark_neighbors": None,
    "radius": None,
    "knn_mode": "compact",
}
