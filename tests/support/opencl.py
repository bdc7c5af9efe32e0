"""Running plans of any tiling on this machine's OpenCL device, or under Oclgrind."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from nnkit.plan import GPU_TILING

LARGE_GPU = replace(GPU_TILING, group_limit=512, local_bytes=32 << 10, busy_items=132 * 512)


def run_under_oclgrind(function, *arguments):
    """What Oclgrind reports of a call. It simulates a GPU, and checks each access to memory."""
    if not shutil.which("oclgrind"):
        (pytest.fail if os.environ.get("NNKIT_REQUIRE_ALL") else pytest.skip)("no oclgrind")
    script = f"from {function.__module__} import {function.__name__} as f; f(*{arguments})"
    checks = ["--data-races", "--uniform-writes", "--compute-units", "2"]
    command = ["oclgrind", *checks, "--max-errors", "3", sys.executable, "-c", script]
    env = {key: value for key, value in os.environ.items() if key != "PYOPENCL_CTX"}
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return re.sub(r"\d+ warnings? generated.\n", "", result.stderr)
