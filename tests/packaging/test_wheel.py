"""What `make wheel` makes suits an index, and runs on the oldest glibc that its name promises."""

import platform
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
MACHINE = platform.machine()
TOOLCHAIN = ROOT / "build/toolchain"


def test_it_makes_a_source_archive_and_one_manylinux_wheel(dist):
    wheel, archive = sorted(path.name for path in dist.iterdir())
    version = archive.removesuffix(".tar.gz")
    assert wheel == f"{version}-cp311-abi3-manylinux_2_28_{MACHINE}.whl"


@pytest.mark.parametrize("installed", ["wheel"], indirect=True)
def test_a_c_program_runs_under_the_preload_library_on_glibc_2_28(installed, tmp_path):
    lib, program = installed.package / "lib", tmp_path / "example"
    flags = f"-I{installed.package}/include", f"-L{lib}", "-lpykernels"
    compiler = TOOLCHAIN / f"bin/{MACHINE}-conda-linux-gnu-gcc"
    installed.run(compiler, ROOT / "examples/c/main.c", *flags, "-o", program)
    old = TOOLCHAIN / f"{MACHINE}-conda-linux-gnu/sysroot/lib64"
    output = installed.run(
        *(old / "ld-2.28.so", "--inhibit-cache", "--library-path", f"{old}:{lib}:{TOOLCHAIN}/lib"),
        program,
        LD_PRELOAD=str(lib / "libpykernels_preload.so"),
    )
    assert "bytes went there and back." in output
