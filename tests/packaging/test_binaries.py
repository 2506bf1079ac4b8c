"""What the installed binaries offer to the dynamic linker, and ask of it."""

import re

import pytest


@pytest.fixture
def library(installed):
    return installed.package / "lib/libpykernels.so"


def declared_functions(installed):
    text = "".join(header.read_text() for header in (installed.package / "include").rglob("*.h"))
    code = re.sub(r"(?s:/\*.*?\*/)|(?m:^#.*)", "", text)
    return set(re.findall(r"(\w+)\(", code))


def dynamic_entries(installed, binary, tag):
    return re.findall(rf"\({tag}\).*\[(.*)\]", installed.run("readelf", "-d", binary, LC_ALL="C"))


def exports(installed, binary):
    listing = installed.run("nm", "--dynamic", "--defined-only", binary)
    return {line.split()[-1] for line in listing.splitlines()}


def test_library_exports_exactly_what_the_headers_declare(installed, library):
    exported = exports(installed, library)
    assert {"pk_alloc", "_AutoCopy"} <= exported
    assert exported == declared_functions(installed)


def test_no_other_library_can_intercept_the_librarys_own_calls(installed, library):
    relocations = installed.run("readelf", "--relocs", "--wide", library)
    assert not declared_functions(installed) & set(relocations.split())


def test_library_has_a_fixed_name_and_is_never_unloaded(installed, library):
    assert dynamic_entries(installed, library, "SONAME") == ["libpykernels.so"]
    assert "NODELETE" in installed.run("readelf", "-d", library)


def test_library_has_no_assertions(library):
    assert b"pykernels: assertion failed" not in library.read_bytes()


def test_nothing_links_to_cuda_or_mpi(installed):
    binaries = installed.package.rglob("*.so")
    needed = {name for path in binaries for name in dynamic_entries(installed, path, "NEEDED")}
    assert "libpykernels.so" in needed
    assert not [name for name in needed if "libcuda" in name or "mpi" in name]


def test_other_binaries_find_the_library_by_a_relative_runpath(installed, library):
    binaries = set(installed.package.rglob("*.so")) - {library}
    assert {path.name: dynamic_entries(installed, path, "RUNPATH") for path in binaries} == {
        "_cffi.abi3.so": ["$ORIGIN/lib"],
        "_native.abi3.so": ["$ORIGIN/lib"],
        "libpykernels_bench.so": ["$ORIGIN"],
        "libpykernels_cp2k.so": ["$ORIGIN"],
        "libpykernels_cudalight.so": ["$ORIGIN"],
        "libpykernels_preload.so": [],  # it looks beside its own real path
        "libpykernels_torch.so": ["$ORIGIN"],
    }


def test_cp2k_adapter_exports_only_the_seven_functions(installed):
    names = ["host_malloc", "host_free", "device_malloc", "device_free"]
    names += ["clear", "stats_get", "stats_print"]
    exported = exports(installed, installed.package / "lib/libpykernels_cp2k.so")
    assert exported == {f"offload_mempool_{name}" for name in names}


def test_cudalight_adapter_exports_every_flat_function_and_no_other(installed):
    flat = {name for name in declared_functions(installed) if name.startswith("_")}
    assert exports(installed, installed.package / "lib/libpykernels_cudalight.so") == flat


def test_torch_adapter_exports_only_its_hooks_and_needs_no_torch(installed):
    adapter = installed.package / "lib/libpykernels_torch.so"
    names = ["bind", "alloc", "free", "record_stream", "empty_cache"]
    names += ["begin_pool", "end_pool", "release_pool"]
    names = [*names, "choose_pool", "alloc_segment", "free_segment", "park_blas_workspaces"]
    assert exports(installed, adapter) == {f"pk_torch_{name}" for name in names}
    assert "c10" not in installed.run("nm", "--dynamic", "--undefined-only", adapter)


@pytest.mark.parametrize(
    "name", [f"libpykernels_{name}.so" for name in ("cp2k", "cudalight", "torch")]
)
def test_adapter_is_one_file_with_a_fixed_name_that_loads_the_library(installed, name):
    (adapter,) = installed.package.rglob(f"{name}*")
    assert dynamic_entries(installed, adapter, "SONAME") == [name]
    assert "libpykernels.so" in dynamic_entries(installed, adapter, "NEEDED")


def test_preload_library_links_only_libc_and_exports_only_its_hooks(installed):
    preload = installed.package / "lib/libpykernels_preload.so"
    needed = {name.partition(".so")[0] for name in dynamic_entries(installed, preload, "NEEDED")}
    assert "libc" in needed
    assert needed <= {"libc", "libdl", "libpthread"}
    assert set(exports(installed, preload)) == {"dlsym", "dl_iterate_phdr", "__gmon_start__"}
