"""Finds the kernel for a multi-agent env."""

from __future__ import annotations

from vecgpu.agents.engine import AgentEngine
from vecgpu.agents.recipe import WorldRecipe
from vecgpu.engine import Settings
from vecgpu.errors import CompileError


def kernel_engine(recipe: WorldRecipe, settings: Settings, has_consent: bool) -> AgentEngine:
    raise CompileError("Only a vecgpu.MultiAgentEnv can become a kernel.")
