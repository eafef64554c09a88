"""Cuts a finding down: `python -m tests.fuzz.shrink SEED` prints what is left of its env."""

import ast
import sys

from tests.fuzz.judge import verdicts
from tests.fuzz.programs import source_for


def shrunk(source, still_fails):
    """Drops each statement of the env, or else its head, for as long as the finding stays."""
    tree = ast.parse(source)

    def reduce(block):
        for at in reversed(range(len(block))):
            statement = block[at]
            for simpler in ([ast.Pass()], getattr(statement, "body", None)):
                if simpler and not isinstance(statement, ast.Pass):
                    block[at : at + 1] = simpler
                    if _compiles(text := ast.unparse(tree)) and still_fails(text):
                        break
                    block[at : at + len(simpler)] = [statement]
            else:
                simpler = None
            if not simpler or simpler is getattr(statement, "body", None):
                inner = [getattr(statement, field, []) for field in ("body", "orelse")]
                for nested in inner if not simpler else ():
                    reduce(nested)
        block[:] = [x for x in block if not isinstance(x, ast.Pass)] or block[:1]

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
