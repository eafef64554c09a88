"""Cuts a finding down: `python -m tests.fuzz.shrink SEED` prints what is left of its env."""

import ast
import sys

from tests.fuzz.judge import verdicts
from tests.fuzz.programs import source_for


def shrunk(source, still_fails):
    """Drops each statement of the env, or else its head, for as long as the finding stays."""
    tree = ast.parse(source)

    def is_replaced(block, at, simpler):
        before, block[at : at + 1] = block[:], simpler
        if not (_compiles(text := ast.unparse(tree)) and still_fails(text)):
            block[:] = before
        return block != before

    def reduce(block):
        for at, statement in reversed(list(enumerate(block))):
            if not is_replaced(block, at, [] if len(block) > 1 else [ast.Pass()]):
                for field in ("body", "orelse"):
                    reduce(getattr(statement, field, []))
                if hasattr(statement, "body"):
                    is_replaced(block, at, statement.body)

    for method in reversed(tree.body[-1].body):
        if isinstance(method, ast.FunctionDef):
            reduce(method.body)
    return ast.unparse(tree)


def _compiles(text):
    try:
        compile(text, "", "exec")
    except SyntaxError:  # a `break` that has lost its loop
        return False
    return True


if __name__ == "__main__":
    small = shrunk(source_for(int(sys.argv[1])), lambda x: verdicts([x])[0].outcome == "finding")
    print(small[small.index("class Env") :], verdicts([small])[0].detail, sep="\n\n")
