"""The `vecgpu` command."""

from __future__ import annotations

import argparse
import errno
import io
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress

from vecgpu.cli import bench, doctor, inspection
from vecgpu.cli.target import Target, UsageError, keyword_argument, raised_in
from vecgpu.errors import CompileError

_BROKEN_PIPE = (errno.EPIPE, errno.EINVAL) if sys.platform == "win32" else (errno.EPIPE,)
_SIGPIPE = 13
_KEYWORDS = {
    "train": "for the env or vecgpu.train, such as steps=2e6, target=475, seed=0 or run_dir=runs/a",
    "evaluate": "for the env or vecgpu.evaluate, such as episodes=1000 or video=play.gif",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """The exit status: 1 if an env does not compile or match, 2 if the command is wrong."""
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # on Windows a pipe has few characters
    try:
        status = _run(_parse(arguments))
        sys.stdout.flush()
    except (CompileError, UsageError) as error:
        print(error, file=sys.stderr)
        return 1 if isinstance(error, CompileError) else 2
    except KeyboardInterrupt:
        print(file=sys.stderr)
        return 128 + signal.SIGINT
    except OSError as error:
        is_broken_pipe = error.errno in _BROKEN_PIPE and not error.filename
        if not is_broken_pipe or not raised_in(error).startswith(__name__):  # or it is the env's
            raise
        # The reader, such as `head`, has left, and Python would flush once more as it ends.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + _SIGPIPE
    return status


def _run(args: argparse.Namespace) -> int:
    if args.command == "doctor":
        return doctor.run()
    keywords = dict(args.keywords)
    if args.command in ("train", "evaluate"):
        from vecgpu.cli import training  # here, so that the other commands start without it

        target = Target.load(args.env, keywords)
        if args.command == "train":
            return training.train(target, args.env)
        return training.evaluate(args.policy, target)
    if "num_envs" in keywords:
        raise UsageError("Leave out num_envs. Only `vecgpu bench` takes sizes, with --num-envs.")
    if "vectorization_mode" in keywords and args.command != "bench":
        raise UsageError(f"Leave out vectorization_mode: `{args.command}` chooses it itself.")
    target = Target.load(args.env, keywords)
    if args.command == "check":
        return inspection.check(target)
    if args.command == "source":
        return inspection.source(target, args.cuda, args.whole)
    return bench.run(target, args.num_envs, args.device)


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    """argparse leaves over the keywords that follow a flag."""
    parser = _parser()
    args, rest = parser.parse_known_args(arguments)
    if not rest:
        return args
    if "keywords" in args:
        with suppress(argparse.ArgumentTypeError):
            args.keywords = [*args.keywords, *map(keyword_argument, rest)]
            return args
    parser.error(f"unrecognized arguments: {' '.join(rest)}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="vecgpu", description="Gymnasium envs as kernels.")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, text: str, default: str | None = None) -> argparse.ArgumentParser:
        # An abbreviated flag would stop working once another flag began the same way.
        own = commands.add_parser(name, help=text, description=text, allow_abbrev=False)
        if name == "evaluate":
            own.add_argument("policy", metavar="POLICY", help="a policy's file, or a run's folder")
        own.add_argument(
            "env",
            metavar="ENV",
            nargs="?" if default else None,
            default=default,
            help="an id, module:Class or file.py:Class",
        )
        own.add_argument(
            "keywords",
            metavar="NAME=VALUE",
            nargs="*",
            default=[],
            type=keyword_argument,
            help=_KEYWORDS.get(name, "for the env or make_vec, such as g=9.81 or precision=exact"),
        )
        return own

    command("train", "train a policy with PPO, and leave it in a folder with a curve and a video")
    command("evaluate", "score a saved policy")
    command("check", "say how an env will run and which lines need Python; compare it, and time it")
    source = command("source", "print the generated code, with its Python lines")
    source.add_argument("--cuda", action="store_true", help="for a GPU, which need not be here")
    source.add_argument("--whole", action="store_true", help="with the runtime, ready to compile")
    speed = command("bench", "time an env beside Gymnasium", default="CartPole-v1")
    speed.add_argument("--num-envs", type=_counts, metavar="N,N,...", help="the numbers of copies")
    speed.add_argument("--device", help='such as "cuda": torch tensors there, not NumPy')
    commands.add_parser("doctor", help="say which compiler, GPU, CuPy and cache are here")
    return parser


def _counts(text: str) -> list[int]:
    parts = [part.strip() for part in text.split(",")]
    if not all(part.isdecimal() and int(part) for part in parts):
        raise argparse.ArgumentTypeError(f"write numbers of copies as in 16,4096, not {text!r}")
    return list(map(int, parts))
