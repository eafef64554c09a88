"""What is exported is what the manual promises, which no release may take back."""

import ast
import collections
import inspect
import re

import vecgpu
from tests.scripts import ROOT


def promised():
    names = collections.defaultdict(set)
    page = (ROOT / "docs/reference/api.md").read_text()
    for module, listed in re.findall(r"^\| `(vecgpu[\w.]*)` \|(.*?)\|", page, re.M):
        names[module].update(re.findall(r"`(\w+)`", listed))
    return names


def exported():
    """From the text, since some modules need a trainer, and Ray must not be imported yet."""
    names = {}
    for path in [*ROOT.glob("vecgpu/**/*.py"), *ROOT.glob("adapters/**/*.py")]:
        if listed := re.search(r"^__all__ = (\[.*?\])", path.read_text(), re.M | re.S):
            module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
            module = module.replace("adapters", "vecgpu.adapters").removesuffix(".__init__")
            names[module] = set(ast.literal_eval(listed[1]))
    return names


def test_the_manual_lists_exactly_what_is_exported():
    one_class = {"vecgpu.envs.tag": {"Tag"}, "vecgpu.envs.multi_cartpole": {"MultiCartPole"}}
    assert promised() == one_class | exported()


def test_the_makers_keep_their_parameters():
    by_place = ["id", "num_envs", "vectorization_mode", "vector_kwargs", "wrappers"]
    # One more keyword would take that name away from every env's constructor.
    by_name = {"device", "output", "autoreset_mode", "copy", "precision", "num_workers"}
    by_name |= {"start_method", "timeout", "info_space", "env_kwargs"}
    for make in vecgpu.make_vec, vecgpu.make_parallel_vec:
        parameters = inspect.signature(make).parameters.values()
        assert [x.name for x in parameters if x.kind is x.POSITIONAL_OR_KEYWORD] == by_place
        assert {x.name for x in parameters if x.kind is x.KEYWORD_ONLY} == by_name
