"""`vecgpu.train`: one PPO, with a learner in SIMD C++ and one in torch."""
