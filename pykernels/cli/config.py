"""`pykernels config`: what a C or C++ build needs."""

import argparse
import shlex
from pathlib import Path

from pykernels.cli.common import installation, preload
from pykernels.cli.common.arguments import Commands, add_command
from pykernels.cli.common.errors import ExitCode, UsageError

_CONFIG_HELP = {
    "cflags": "compiler flags",
    "libs": "linker flags, with a run-time search path",
    "pkgconfig-dir": "the folder for PKG_CONFIG_PATH",
    "cmake-dir": "the folder for CMake's pykernels_DIR",
}


def add_to(commands: Commands) -> None:
    sub = add_command(commands, "config", _run, "print what a C or C++ build needs")
    for name, text in _CONFIG_HELP.items():
        sub.add_argument(f"--{name}", dest="wanted", action="append_const", const=name, help=text)
    sub.add_argument("--preload", action="store_true", help="the library for LD_PRELOAD")
    sub.add_argument(
        "adapter", nargs="?", metavar="ADAPTER", help="also link this one: cp2k or cudalight"
    )


def _run(args: argparse.Namespace) -> ExitCode:
    lib = installation.installed_path("lib/libpykernels.so").parent
    values = {
        "cflags": shlex.quote(f"-I{lib.parent / 'include'}"),
        "libs": shlex.join(_link_flags(lib, args.adapter)),
        "pkgconfig-dir": str(lib / "pkgconfig"),
        "cmake-dir": str(lib / "cmake" / "pykernels"),
    }
    if args.wanted or args.preload:
        wanted = [value for name, value in values.items() if name in (args.wanted or ())]
        print(*wanted, *([preload.library()] if args.preload else []))
    else:
        for name, value in values.items():
            print(f"--{name:<15}{value}")
    return ExitCode.OK


def _link_flags(lib: Path, adapter: str | None) -> list[str]:
    flags = [f"-L{lib}", f"-Wl,-rpath,{lib}"]
    if adapter is not None:
        files = lib.glob("pkgconfig/pykernels-*.pc")
        known = sorted(file.stem.removeprefix("pykernels-") for file in files)
        if adapter not in known:
            raise UsageError(f"'{adapter}' is not one of the adapters: {', '.join(known)}.")
        # First, since an adapter may export the library's names with another meaning.
        flags.append(f"-lpykernels_{adapter}")
    return [*flags, "-lpykernels"]
