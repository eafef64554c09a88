"""Writes the compiler's tables into the manual: python -m tests.compiler.functions_page"""

import math
from collections import defaultdict
from pathlib import Path

from vecgpu.compiler import library
from vecgpu.compiler.values import registry

PAGE = Path(__file__).parents[2] / "docs/reference/functions.md"
MARK = "<!-- Generated from here on, by `python -m tests.compiler.functions_page`. -->"

# The library's own helpers, and what the page's prose covers.
UNLISTED = ("vecgpu.", "PassiveEnvChecker.", "AxisConcatenator.", "Joint.")
HEADINGS = {"": "Builtins", "generic": "NumPy scalars", "Generator": "`self.np_random`"}


def section(title, introduction, names):
    groups = defaultdict(set)
    for name in names:
        holder, _, last = name.rpartition(".")
        if not name.startswith(UNLISTED) and not last.startswith("_"):
            groups[holder].add(last)
    rows = [
        f"| {HEADINGS.get(holder, f'`{holder}`')} | `{' '.join(sorted(groups[holder]))}` |"
        for holder in sorted(groups, key=str.lower)
    ]
    return "\n".join([f"## {title}", "", introduction, "", "| In | Names |", "|---|---|", *rows])


def generated():
    library.load()
    # What these two hold depends on Python's version.
    whole = {id(member) for holder in (math, str) for member in vars(holder).values()}
    only_pure = registry.PURE.keys() - registry.FUNCTIONS.keys() - whole
    constant = [registry.PURE[key].name for key in only_pure]
    sections = [
        section(
            "Functions",
            "Other names for the same function work too, such as `np.abs` and `np.mod`.",
            [entry.name for entry in registry.FUNCTIONS.values()],
        ),
        section(
            "Methods and attributes",
            "`Dict` and `Tuple` are Gymnasium's spaces.",
            [entry.name for entry in registry.MEMBERS.values()],
        ),
        section(
            "Global generators",
            "On the CPU these [draw from the real generators](objects.md#random-generators). With "
            "the [opt-in](kernels.md#opt-in), they draw from each copy's own stream.",
            [draw.name for draw in registry.GLOBAL_DRAWS.values()],
        ),
        section(
            "On constants only",
            "These run at compile time, as can any ufunc, `math` function or `str` method.",
            [name for name in constant if not name.startswith("str.")],
        ),
    ]
    return "\n\n".join([PAGE.read_text().partition(MARK)[0] + MARK, *sections]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(generated())
