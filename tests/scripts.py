"""Runs the repository's scripts as a user does."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent


def run(script, *args):
    command = [sys.executable, str(ROOT / script), *args]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
