"""Stands in for zig.exe, which Wine 8 cannot run, by handing its arguments to Linux's Zig.

Wine starts a Linux program, but gives it no pipes and cannot wait for it. So files do both.
"""

import _winapi
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ZIG, HOME = os.environ["LINUX_ZIG"], os.environ["LINUX_SET_UP"]


def for_linux(word):
    if re.match(r"[A-Za-z]:\\", word):
        word = f"{HOME}/wine/dosdevices/{word[:2].lower()}{word[2:]}".replace("\\", "/")
    return shlex.quote(word)


with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
    folder, arguments = Path(name), sys.argv[1:]
    (folder / "in").write_bytes(sys.stdin.buffer.read() if "-" in arguments else b"")
    command = " ".join(map(for_linux, [ZIG, *arguments]))
    caches = f"ZIG_LOCAL_CACHE_DIR=. ZIG_GLOBAL_CACHE_DIR={shlex.quote(HOME + '/zig')}"
    script = (
        f"cd {for_linux(name)}; {caches} {command} <in >out 2>err; echo $? >s; /bin/mv s status"
    )
    line = subprocess.list2cmdline(["/bin/sh", "-c", script])
    _winapi.CreateProcess(r"Z:\bin\sh", line, None, None, False, 0, None, None, None)
    while not (folder / "status").exists():
        time.sleep(0.02)
    sys.stdout.buffer.write((folder / "out").read_bytes())
    sys.stderr.buffer.write((folder / "err").read_bytes())
    sys.exit(int((folder / "status").read_text()))
