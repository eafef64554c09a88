"""Compares random envs with plain Python: `python -m tests.fuzz 0 5000`.

Prints a line of JSON for each seed, and fails if any is a finding.
"""

import argparse
import dataclasses
import gc
import json

from tests.fuzz import exits, lives
from tests.fuzz.judge import verdicts
from tests.fuzz.programs import source_for

BATCH = 25


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("end", type=int)
    parser.add_argument("--optimised", action="store_true", help="build as users' kernels are")
    parser.add_argument("--lives", action="store_true", help="also call, change and close them")
    parser.add_argument("--exits", action="store_true", help="add code that runs in Python")
    arguments = parser.parse_args()
    has_findings = False
    gc.set_threshold(200_000)  # tracing makes many objects, and few cycles
    for first in range(arguments.first, arguments.end, BATCH):
        seeds = range(first, min(first + BATCH, arguments.end))
        if arguments.lives:
            found = map(lives.verdict_for, seeds)
        elif arguments.exits:
            found = exits.verdicts(seeds, arguments.optimised)
        else:
            found = verdicts(list(map(source_for, seeds)), arguments.optimised)
        for seed, verdict in zip(seeds, found, strict=True):
            print(json.dumps({"seed": seed, **dataclasses.asdict(verdict)}), flush=True)
            has_findings |= verdict.outcome == "finding"
    return has_findings


if __name__ == "__main__":
    raise SystemExit(main())
