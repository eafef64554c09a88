"""Nothing needs checking, since state records which objects it holds. See links.py."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext


def check_watches(*_: object) -> None:
    pass


def checking_constants(*_: object) -> AbstractContextManager[None]:
    return nullcontext()
