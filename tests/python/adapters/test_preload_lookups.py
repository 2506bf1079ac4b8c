"""The preload library's dlsym and cuGetProcAddress change no other answer, in any company."""

import shutil
import sys

import pytest
from adapters import build
from preloading import (
    DOWN,
    SHARED,
    UP,
    Outcome,
    compiled,
    driver,
    launch,
    once,
    preload,
    run_copies,
)
from toolchains import require_programs

pytestmark = once

OTHER_NAMES = "malloc", "cudnnOnlyInPlugin", "cuInit", "cuNoSuchThing", "cuMemcpyDtoD_v2", ""


def ask(names, level, *plugin_options, **settings):
    label = f"{level}-{len(plugin_options)}"
    plugin = compiled("asker.c", f"asker{label}.so", *SHARED, level, *plugin_options)
    program = compiled("asker.c", f"asker{level}", "-DMAIN", level)
    return launch(program, plugin, *names, **settings).stdout.splitlines()


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_other_lookups_keep_their_scope_and_their_errors(level):
    ours = ask(OTHER_NAMES, level, driver())
    assert ours == ask(OTHER_NAMES, level, driver(), LD_PRELOAD=None)
    assert f"default cudnnOnlyInPlugin: error none; in asker{level}-1.so" in ours
    assert "next cuInit: error none; in libcuda.so.1" in ours


def test_with_no_driver_our_names_are_not_found():
    lines = ask([UP, "cuGetProcAddress_v2"], "-O0", LD_LIBRARY_PATH=None)
    answers = [line for line in lines if " cu" in line]
    assert len(answers) == 16
    assert all("undefined symbol" in line and line.endswith("in nowhere") for line in answers)


def test_a_signature_that_we_do_not_know_is_not_wrapped():
    source = """
from ctypes import *
cuda = CDLL("libcuda.so.1")
for name, version in zip(["cuMemcpyHtoD"] * 3 + [""], [3020, 2000, 99000, 0]):
    found, place = c_void_p(), (c_char_p * 4)()
    assert cuda.cuGetProcAddress_v2(name.encode(), byref(found), version, c_uint64(), None) == 0
    print(CDLL(None).dladdr(found, place) and place[0].decode().rpartition("/")[2])
"""
    places = launch(sys.executable, "-c", source).stdout.split()
    assert places == ["libpykernels_preload.so", "libcuda.so.1", "libcuda.so.1", "0"]


@pytest.mark.parametrize("ours_first", [True, False])
@pytest.mark.parametrize(
    ("kinds", "route"),
    [
        ("DLSYM", "handle"),
        ("NEXT", "linked"),
        ("HANDLE", "linked"),
        ("DLSYM NEXT", "linked"),
        ("DLSYM HANDLE", "handle"),
    ],
)
def test_another_preload_still_sees_its_calls_once(kinds, route, ours_first):
    defines = [f"-D{kind}" for kind in kinds.split()]
    both = [preload(), str(compiled("hook.c", f"hook{''.join(defines)}.so", *SHARED, *defines))]
    preloads = ":".join(both if ours_first else both[::-1])
    small, large = run_copies(f"{UP},width=64", UP, route=route, LD_PRELOAD=preloads).copies
    small.assert_passed_on()
    assert len(small.seen("hook")) == 1
    large.assert_taken()


def test_two_copies_of_the_library_take_a_copy_once(tmp_path):
    preloads = f"{preload()}:{shutil.copy(preload(), tmp_path)}"
    small, large = run_copies(f"{UP},width=64", UP, LD_PRELOAD=preloads).copies
    small.assert_passed_on()
    large.assert_taken()


@pytest.mark.parametrize(
    "options", ["address", "address -static-libasan", "thread", "undefined", "leak"]
)
def test_a_sanitized_program_runs(options):
    flags = f"-fsanitize={options}".split()
    program = compiled("copier.c", "".join(flags), *flags)
    # Older runtimes crash at start-up under a recent kernel's address randomization.
    result = launch("setarch", "-R", program, "lookup_v2", UP, DOWN, f"{UP},width=64")
    *large, small = Outcome(result).copies
    for copy in large:
        copy.assert_passed_on() if options == "thread" else copy.assert_taken()
    small.assert_passed_on()


@pytest.mark.parametrize("in_library", [False, True])
def test_a_program_keeps_its_own_default_options_for_asan(in_library, tmp_path):
    options, main = tmp_path / "options.c", tmp_path / "main.c"
    options.write_text('const char* __asan_default_options(void) { return "verbosity=1"; }')
    main.write_text("int main(void) { return 0; }")
    if in_library:
        options = build("cc", options, tmp_path / "options.so", *SHARED)
    program = build(
        "cc", main, tmp_path / "main", "-fsanitize=address", "-Wl,--no-as-needed", options
    )

    def is_verbose(**settings):
        result = launch("setarch", "-R", program, ASAN_OPTIONS="detect_leaks=0", **settings)
        return "Init done" in result.stderr

    assert is_verbose() == is_verbose(LD_PRELOAD=None)
    assert in_library or is_verbose()


def test_a_musl_program_runs_and_its_lookups_are_its_own(tmp_path):
    require_programs("musl-gcc")
    plugin = build("musl-gcc", "preload/asker.c", tmp_path / "asker.so", *SHARED)
    program = build("musl-gcc", "preload/asker.c", tmp_path / "asker", "-DMAIN")
    command = program, plugin, *OTHER_NAMES, UP
    ours, theirs = launch(*command), launch(*command, LD_PRELOAD=None)
    assert (ours.stdout, ours.stderr) == (theirs.stdout, "")
    assert "default malloc: error none" in ours.stdout
