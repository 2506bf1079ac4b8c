"""The `pykernels` command. docs/command-line.md is its manual. Not a public interface."""

import argparse
import math
import os
import shlex
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import pykernels as pk
from pykernels.bench import system, units
from pykernels.bench.check import check
from pykernels.bench.errors import EXPECTED, ExitCode, UsageError, one_line
from pykernels.bench.run import bench
from pykernels.bench.sections import SECTIONS
from pykernels.replay.run import replay
from pykernels.replay.trace import SPACES

_EXIT_CODES = """exit codes:
  0  success
  1  a rate is below --min-gbps
  2  a bad argument, trace or PYKERNELS_* setting
  3  no GPU
  4  a copy gave wrong bytes
  5  any other failure, such as a driver error
  6  a replayed trace does not fit"""

_CONFIG_HELP = {
    "cflags": "compiler flags",
    "libs": "linker flags, with a run-time search path",
    "pkgconfig-dir": "the folder for PKG_CONFIG_PATH",
    "cmake-dir": "the folder for CMake's pykernels_DIR",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `{self.prog} --help`).")


def _device(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"'{text}' is not a device number")
    return int(text)


def _device_or_all(text: str) -> int | None:
    return None if text == "all" else _device(text)


def _passes(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def _rate(text: str) -> float:
    try:
        rate = float(text)
    except ValueError:
        rate = math.nan
    if not 0 <= rate < math.inf:
        raise argparse.ArgumentTypeError(f"'{text}' is not a rate in GB/s, such as 20 or 12.5")
    return rate


def _section_names(text: str) -> list[str]:
    known = [section.name for section in SECTIONS]
    names = [name.strip() for name in text.split(",")]
    for name in names:
        if name not in known:
            raise argparse.ArgumentTypeError(f"'{name}' is not one of {', '.join(known)}")
    return names


def _info(_: argparse.Namespace) -> ExitCode:
    facts = {
        "pykernels": f"{system.package_version()} (ABI {pk.lib.pk_abi_version()})",
        "library": str(pk.library_path()),
        "backend": pk.backend(),
        "host": f"{system.cpu_name()}; cores: {system.core_count()}",
        "copy threads": str(system.thread_count()),
    }
    for device in map(system.select_device, range(system.device_count())):
        if version := device.driver_version:
            facts["driver"] = f"CUDA {version // 1000}.{version % 1000 // 10}"
        memory = f"{units.size(device.free_bytes)} free of {units.size(device.total_bytes)}"
        parts = device.name, device.pci_bus_id, memory
        facts[f"device {device.index}"] = ", ".join(filter(None, parts))
    settings = [f"{k}={v}" for k, v in sorted(os.environ.items()) if k.startswith("PYKERNELS_")]
    if settings:
        facts["settings"] = os.fsencode(" ".join(settings)).decode(errors="backslashreplace")
    for label, fact in facts.items():
        print(f"{label:<14}{fact}")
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


def _config(args: argparse.Namespace) -> ExitCode:
    lib = system.installed_path("lib/libpykernels.so").parent
    values = {
        "cflags": shlex.quote(f"-I{lib.parent / 'include'}"),
        "libs": shlex.join(_link_flags(lib, args.adapter)),
        "pkgconfig-dir": str(lib / "pkgconfig"),
        "cmake-dir": str(lib / "cmake" / "pykernels"),
    }
    if args.wanted:
        print(*(value for name, value in values.items() if name in args.wanted))
    else:
        for name, value in values.items():
            print(f"--{name:<15}{value}")
    return ExitCode.OK


def _bench(args: argparse.Namespace) -> ExitCode:
    bench(
        device=args.device,
        quick=args.quick,
        only=args.only,
        json_file=args.json,
        plot_file=args.plot,
        traces=args.trace,
    )
    return ExitCode.OK


def _check(args: argparse.Namespace) -> ExitCode:
    return check(device=args.device, min_gbps=args.min_gbps, json_file=args.json)


def _replay(args: argparse.Namespace) -> ExitCode:
    replay(
        args.trace,
        space=args.space,
        device=args.device,
        limit=args.limit,
        passes=args.passes,
        on_device=args.on_device,
        json_file=args.json,
        plot_file=args.plot,
    )
    return ExitCode.OK


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="pykernels", description="GPU memory and copies at the link's speed.")
    parser.add_argument("--version", action="version", version=system.package_version())
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")

    def command(name: str, run: object, summary: str, epilog: str = "") -> argparse.ArgumentParser:
        sub = commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=epilog,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        sub.set_defaults(run=run)
        return sub

    command("info", _info, "show the backend, the devices and the settings")

    sub = command("config", _config, "print what a C or C++ build needs")
    for name, text in _CONFIG_HELP.items():
        sub.add_argument(f"--{name}", dest="wanted", action="append_const", const=name, help=text)
    sub.add_argument(
        "adapter", nargs="?", metavar="ADAPTER", help="also link this one: cp2k or cudalight"
    )

    json_help = "also save the results as JSON; - prints only the JSON"
    plot_help = "also draw the results; needs matplotlib"
    listing = "".join(f"  {section.name:<14}{section.summary}\n" for section in SECTIONS)
    sub = command(
        "bench", _bench, "measure copies and allocation", f"sections:\n{listing}\n{_EXIT_CODES}"
    )
    sub.add_argument("--quick", action="store_true", help="fewer sizes and sections: under 20 s")
    sub.add_argument("--device", type=_device, default=0, metavar="N", help="the GPU (default: 0)")
    sub.add_argument(
        "--only",
        type=_section_names,
        action="extend",
        default=[],
        metavar="SECTION[,SECTION]",
        help="run just these sections",
    )
    sub.add_argument(
        "--trace",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="a trace of allocations to time; may be repeated",
    )
    sub.add_argument("--json", metavar="FILE", help=json_help)
    sub.add_argument("--plot", metavar="FILE.png", help=plot_help)

    sub = command("check", _check, "test a GPU's copies and link, for scripts", _EXIT_CODES)
    sub.add_argument(
        "--device", type=_device_or_all, default=0, metavar="N|all", help="the GPU (default: 0)"
    )
    sub.add_argument("--min-gbps", type=_rate, metavar="X", help="fail if any rate is below X GB/s")
    sub.add_argument("--json", metavar="FILE", help=json_help)

    sub = command("replay", _replay, "show what a pool holds over a trace", _EXIT_CODES)
    sub.add_argument("trace", metavar="TRACE", help="CSV with op, id and bytes; may be gzipped")
    sub.add_argument("--limit", metavar="X", help="the pool's limit: bytes, '8 GiB' or '80%%'")
    sub.add_argument("--passes", type=_passes, default=1, metavar="N", help="run it N times over")
    sub.add_argument("--space", choices=SPACES, help="which of the trace's memories to replay")
    sub.add_argument("--device", type=_device, metavar="N", help="which of the trace's devices")
    sub.add_argument("--on-device", action="store_true", help="use real memory, on the first GPU")
    sub.add_argument("--json", metavar="FILE", help=json_help)
    sub.add_argument("--plot", metavar="FILE.png", help=plot_help)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command, and returns its exit code."""
    try:
        parser = _parser()
        args = parser.parse_args(argv)
        if "run" not in args:
            parser.error("a command is needed: info, config, bench, check or replay")
        exit_code = int(args.run(args))
        sys.stdout.flush()
    except KeyboardInterrupt:
        return ExitCode.INTERRUPTED
    except BrokenPipeError:
        # The reader has left, as `head` does. Keep Python's last flush from complaining.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except EXPECTED as error:
        print(f"pykernels: error: {one_line(error)}", file=sys.stderr)
        bad_setting = isinstance(error, ValueError)
        return getattr(error, "exit_code", ExitCode.USAGE if bad_setting else ExitCode.FAILED)
    return exit_code
