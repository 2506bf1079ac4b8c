"""Finding the installed adapters, and building and running the programs in tests/clients."""

import os
import shlex
import shutil
import subprocess
import sys

import pytest
from fresh import HANG_SECONDS
from places import CLIENTS

from pykernels.cli.common.installation import installed_path


def adapter_path(name):
    return str(installed_path(f"lib/libpykernels_{name}.so"))


def attempt(*command, **settings):
    return subprocess.run(
        command, env=os.environ | settings, capture_output=True, text=True, timeout=HANG_SECONDS
    )


def run(*command, **settings):
    result = attempt(*command, **settings)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def flags(*adapter):
    config = sys.executable, "-m", "pykernels", "config"
    return shlex.split(run(*config, "--cflags", "--libs", *adapter))


def build(compiler, source, output, *options, **settings):
    if shutil.which(compiler) is None:
        pytest.skip(f"needs {compiler}")
    # RUNPATH lets LD_LIBRARY_PATH put the sim build of the library under the program.
    common = "-Wall", "-Werror", "-pthread", "-Wl,--enable-new-dtags"
    run(compiler, *common, CLIENTS / source, "-o", output, *options, **settings)
    return output
