"""Build a source archive and, from it, a manylinux wheel, and check both.

Usage: make_wheel.py TOOLCHAIN_FOLDER OUTPUT_FOLDER

The compiler comes from conda-forge, with the headers and libraries of an old glibc.
"""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
GLIBC, GCC = "2.28", "13"
MACHINE = platform.machine()
TAG = f"manylinux_{GLIBC.replace('.', '_')}_{MACHINE}"


def compiler(toolchain: Path, name: str) -> Path:
    return toolchain / "bin" / f"{MACHINE}-conda-linux-gnu-{name}"


def fetch_toolchain(folder: Path) -> None:
    installer = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if installer is None:
        sys.exit("The wheel's compiler comes from conda-forge: install micromamba, mamba or conda.")
    system = {"x86_64": "linux-64"}.get(MACHINE, f"linux-{MACHINE}")
    packages = f"gxx_{system}={GCC}", f"sysroot_{system}={GLIBC}"
    options = "-q", "-y", "--override-channels", "-c", "conda-forge"
    subprocess.run([installer, "create", *options, "-p", folder, *packages], check=True)


def build(toolchain: Path, scratch: Path) -> None:
    # conda's own specs would put the toolchain's folder in every binary's library path.
    specs = scratch / "specs"
    specs.write_bytes(subprocess.check_output([compiler(toolchain, "g++"), "-dumpspecs"]))
    environment = os.environ | {
        "CC": str(compiler(toolchain, "gcc")),
        "CXX": str(compiler(toolchain, "g++")),
        "LDFLAGS": f"-specs={specs}",
    }
    static = "-Ccmake.define.PYKERNELS_STATIC_LIBSTDCXX=ON"
    command = [sys.executable, "-P", "-m", "build", "--no-isolation", static, "-o", str(scratch)]
    subprocess.run([*command, "-Cbuild.verbose=false", ROOT], env=environment, check=True)


def main(toolchain: Path, output: Path) -> None:
    if not compiler(toolchain, "g++").exists():
        fetch_toolchain(toolchain)
    # auditwheel looks for patchelf there.
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        build(toolchain, scratch)
        (archive,), (plain,) = scratch.glob("*.tar.gz"), scratch.glob("*.whl")
        repair = "auditwheel", "repair", "--plat", TAG, "--only-plat", "-w", scratch / "repaired"
        subprocess.run([sys.executable, "-m", *repair, plain], check=True)
        (wheel,) = scratch.glob("repaired/*.whl")
        subprocess.run(
            [sys.executable, "-m", "twine", "check", "--strict", archive, wheel], check=True
        )
        output.mkdir(parents=True, exist_ok=True)
        for made in archive, wheel:
            print(shutil.copy(made, output))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*(Path(argument).absolute() for argument in sys.argv[1:]))
