"""The installed package, from Python, from the command line and through its adapters."""

import shlex
import shutil
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
ROUND_TRIP = """
import numpy, pykernels
print(pykernels.to_device(numpy.arange(4)).to_numpy(), pykernels.library_path())
"""
CLIENTS = {
    "cp2k": ["cp2k_threads.c"],
    "cudalight": ["cudalight_client.cpp", "cudalight_kernels.cpp"],
}


def client_sources(adapter):
    return [ROOT / "tests/clients" / name for name in CLIENTS[adapter]]


def check_round_trip(installed, output):
    values, library = output.rsplit("] ", 1)
    assert values == "[0 1 2 3"
    assert Path(library).samefile(installed.package / "lib/libpykernels.so")


def test_package_works_outside_the_checkout(installed):
    check_round_trip(installed, installed.python("-c", ROUND_TRIP))


def test_package_works_when_the_checkout_shadows_it(installed):
    shadow = f"import sys; sys.path.insert(0, {str(ROOT)!r})"
    check_round_trip(installed, installed.python("-c", shadow + ROUND_TRIP))


def test_command_line_names_the_backend(installed):
    assert "cpu" in installed.pykernels("info")
    assert "cpu" in installed.python("-m", "pykernels", "info")


def test_run_puts_the_preload_library_under_a_program(installed):
    maps = installed.pykernels("run", "--", "cat", "/proc/self/maps")
    assert str((installed.package / "lib/libpykernels_preload.so").resolve()) in maps


def test_a_large_checkpoint_is_saved_and_loaded(installed, tmp_path):
    source = """
import sys, numpy, pykernels
data = numpy.random.default_rng(0).random(1 << 21)
pykernels.save(sys.argv[1], {"w": pykernels.to_device(data)})
print(numpy.array_equal(pykernels.load(sys.argv[1])["w"].to_numpy(), data))
"""
    assert installed.python("-c", source, tmp_path / "model.safetensors") == "True"


def test_package_is_marked_as_typed(installed):
    assert (installed.package / "py.typed").is_file()


@pytest.mark.parametrize("adapter", CLIENTS)
def test_adapter_links_by_the_config_command_and_by_pkg_config(installed, adapter, tmp_path):
    folder = installed.pykernels("config", "--pkgconfig-dir")
    query = "pkg-config", "--cflags", "--libs", f"pykernels-{adapter}"
    for flags in (
        installed.pykernels("config", "--cflags", "--libs", adapter),
        installed.run(*query, PKG_CONFIG_PATH=folder),
    ):
        sources = client_sources(adapter)
        compiler = "cc" if sources[0].suffix == ".c" else "c++"
        options = "-pthread", "-DWITHOUT_MEMORY_MANAGER", *shlex.split(flags)
        installed.run(compiler, *sources, *options, "-o", tmp_path / "client")
        assert installed.run(tmp_path / "client") == "ok"


@pytest.mark.parametrize("adapter", CLIENTS)
def test_adapter_has_a_cmake_target(installed, adapter, tmp_path):
    sources = " ".join(f'"{source}"' for source in client_sources(adapter))
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.20)
        project(client C CXX)
        find_package(pykernels CONFIG REQUIRED)
        add_executable(client {sources})
        target_compile_definitions(client PRIVATE WITHOUT_MEMORY_MANAGER)
        target_link_libraries(client PRIVATE pykernels::{adapter} -pthread)
    """)
    cmake = shutil.which("cmake") or Path(sys.executable).with_name("cmake")
    folder = installed.pykernels("config", "--cmake-dir")
    installed.run(cmake, "-S", tmp_path, "-B", tmp_path / "build", f"-Dpykernels_DIR={folder}")
    installed.run(cmake, "--build", tmp_path / "build")
    assert installed.run(tmp_path / "build/client") == "ok"
