"""On a real driver, a program gives the same bytes and codes with us as without."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from adapters import run
from places import CLIENTS
from preloading import calls_in, routes_command
from toolchains import MPI_SETTINGS, require_package, require_programs

pytestmark = pytest.mark.gpu

PROGRAMS = CLIENTS / "preload"
UNDER_US = sys.executable, "-P", "-m", "pykernels", "run", "--report", "--"
SEEDS = os.environ.get("PK_TEST_SEEDS", "1 2 3 4").split()
TAKEN, SPED_UP = "copies, taken", "pinning, sped up"


def both_ways(tmp_path, *command, counting=TAKEN):
    """The outputs with and without us, and how many such calls each process gave us."""

    def attempt(prefix):
        folder = tmp_path / str(len(prefix))
        folder.mkdir()
        result = subprocess.run(
            [*prefix, *command],
            cwd=folder,
            env=MPI_SETTINGS | os.environ,
            capture_output=True,
            text=True,
            timeout=240,
        )
        assert result.returncode == 0, result.stderr[-3000:]
        return result

    with ThreadPoolExecutor() as threads:
        ours, theirs = threads.map(attempt, [UNDER_US, ()])
    print(*re.findall("pykernels: .*", ours.stderr), sep="\n")
    reports = re.split(r"\(pid \d+\)", ours.stderr)
    taken = [calls_in(report).get(counting) for report in reports]
    return ours.stdout.splitlines(), theirs.stdout.splitlines(), [n for n in taken if n]


def python_in(ranks):
    torchrun = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"
    return sys.executable, *((*torchrun, f"--nproc-per-node={ranks}") if ranks > 1 else ())


@pytest.mark.parametrize(
    ("route", "options", "opened_with"),
    [
        ("linked", "-Wl,-z,lazy", None),
        ("linked", "-Wl,-z,relro,-z,now", None),
        ("linked", "-Wl,-z,lazy", os.RTLD_LAZY),
        ("linked", "-Wl,-z,lazy", os.RTLD_NOW),
        ("dlsym", "-Wl,-z,lazy", None),
        ("default", "-Wl,-z,lazy", os.RTLD_NOW),
        ("lookup", "-Wl,-z,lazy", None),
    ],
)
def test_each_route_to_the_driver_is_taken(route, options, opened_with, tmp_path):
    *_, taken = both_ways(tmp_path, *routes_command(options, opened_with=opened_with), route)
    assert taken == [2]


def test_the_runtimes_route_is_taken(tmp_path):
    require_package("torch")
    source = "import torch; a = torch.arange(2**20); print(torch.equal(a.cuda().cpu(), a))"
    assert both_ways(tmp_path, sys.executable, "-c", source) == (["True"], ["True"], [2])


@pytest.mark.parametrize(("runtime", "stream"), [("static", "legacy"), ("shared", "per-thread")])
def test_random_programs(runtime, stream, tmp_path):
    require_programs("nvcc")
    options = "-std=c++17", "-O2", "-arch=native", "-cudart", runtime, "-default-stream", stream
    run("nvcc", *options, PROGRAMS / "differential.cu", "-o", tmp_path / "program")
    ours, theirs, (taken,) = both_ways(tmp_path, tmp_path / "program", *SEEDS)
    assert ours == theirs
    assert {"up 0", "down 0", "rows up 0", "rows down 0", "bad 1", "launch 0"} <= set(ours)
    assert taken > 30 * len(SEEDS)


def test_a_program_cannot_tell_that_its_pinning_was_sped_up(tmp_path):
    require_programs("nvcc")
    run(
        "nvcc", "-std=c++17", "-O2", "-arch=native", PROGRAMS / "pinning.cu", "-o", tmp_path / "pin"
    )
    ours, theirs, (sped_up,) = both_ways(tmp_path, tmp_path / "pin", counting=SPED_UP)
    assert ours == theirs
    assert {"cudaHostAlloc(&memory, bytes, flags): 0 0", f"zeros {40 << 20}"} <= set(ours)
    assert sped_up >= 16  # eight by their flags, two registrations, and six more


@pytest.mark.parametrize(
    ("library", "ranks"), [("torch", 1), ("cupy", 1), ("jax", 1), ("torch", 2)]
)
def test_libraries_that_pin(library, ranks, tmp_path):
    pytest.importorskip(library)
    command = *python_in(ranks), PROGRAMS / "pinners.py", library
    ours, theirs, sped_up = both_ways(tmp_path, *command, counting=SPED_UP)
    assert (sorted(ours), len(ours), len(sped_up)) == (sorted(theirs), ranks, ranks)


@pytest.mark.parametrize("option", ["--report", "--observe"])
def test_a_download_behind_a_kernel_is_reported_as_a_copy_and_a_wait(option):
    require_package("torch")
    source = """if True:
        import torch
        values = torch.ones(1 << 22, device="cuda")
        torch.cuda._sleep(1 << 30)  # over 0.4 s on any card
        assert values.cpu().all()
    """
    command = *UNDER_US[:-2], option, "--", sys.executable, "-c", source
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    print(report)
    copying, waiting = (re.findall(rf"(\S+) s  {kind}", report) for kind in ("copies", "waiting"))
    assert sum(map(float, waiting)) > sum(map(float, copying)) > 0
    assert "allocation on the device" in calls_in(report)


@pytest.mark.parametrize("library", ["cupy", "numba", "jax"])
def test_array_libraries(library, tmp_path):
    pytest.importorskip(library)
    ours, theirs, taken = both_ways(tmp_path, sys.executable, PROGRAMS / "arrays.py", library)
    assert (ours, len(ours), len(taken)) == (theirs, 1, 1)


def test_two_ranks_of_mpi(tmp_path):
    pytest.importorskip("cupy")
    require_package("mpi4py")
    require_programs("mpiexec")
    command = (
        "mpiexec",
        "--bind-to",
        "none",
        "-n",
        "2",
        sys.executable,
        PROGRAMS / "arrays.py",
        "mpi4py",
    )
    ours, theirs, taken = both_ways(tmp_path, *command)
    assert (ours, len(ours), taken) == (theirs, 1, [2, 2])


@pytest.mark.parametrize("ranks", [1, 2])
def test_training_with_workers_and_checkpoints(ranks, tmp_path):
    pytest.importorskip("accelerate")
    pytest.importorskip("transformers")
    command = *python_in(ranks), PROGRAMS / "train.py", "checkpoints"
    ours, theirs, taken = both_ways(tmp_path, *command)
    assert (ours[-1], len(ours[-1]), len(taken)) == (theirs[-1], 64, ranks)
