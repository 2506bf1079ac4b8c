"""Exit with live pools, buffers and pending work. A GPU gets many runs, as a race may be rare."""

import sys
from concurrent.futures import ThreadPoolExecutor

from adapters import attempt, build, flags
from places import SUPPORT

import pykernels as pk

AT_ONCE = 12

PROGRAM = """
import atexit, sys

def late():
    assert buffers[2].to_numpy()[0] == 0
    buffers[0].free()
    pools[0].trim()

if int(sys.argv[1]) % 2:
    atexit.register(late)  # before the package's own handler, so it runs after that
import pykernels as pk

stream, closed = pk.Stream(), pk.Pool()
pools = [pk.default_pool(), pk.Pool("pinned", initial="4 MiB"), pk.Pool("pageable"), closed]
buffers = [pk.zeros(2**22, "u1", pool=pool, stream=stream) for pool in pools]
workspace = pk.Workspace(4096, 4096).__enter__()
buffers += [workspace.empty(8, "u1", stream=stream), buffers[3].__dlpack__()]
batches = pk.prefetch([buffers[2]] * 9)
next(batches)
if pk.backend() == "cuda":
    from gpu_kernels import Kernels
    assert pk.lib._SetDevice(0) == 0
    Kernels().spin(buffers[1].pointer, 0.1, stream.handle)
for pool in (pools[0], closed):
    pk.copy(pk.empty(2**22, "u1", pool=pool, stream=stream), buffers[0], stream=stream)
closed.close()
buffers[1].lock()
buffers.append(buffers)
print("end")
"""


def endings(*command, **settings):
    """Each different ending of many runs, which get their numbers as an argument."""
    runs, at_once = (100, AT_ONCE) if pk.backend() == "cuda" else (3, 1)

    def end(run):
        result = attempt(*command, str(run), **settings)
        return result.returncode, result.stdout, result.stderr

    with ThreadPoolExecutor(at_once) as threads:
        return set(threads.map(end, range(runs)))


def test_a_c_program_exits_silently_with_everything_live_and_work_pending(tmp_path):
    assert endings(build("cc", "exit_client.c", tmp_path / "a", *flags())) == {(0, "end\n", "")}


def test_python_exits_silently_with_everything_live_and_work_pending():
    program = f"import sys; sys.path.append({str(SUPPORT)!r})\n{PROGRAM}"
    ends = endings(sys.executable, "-P", "-c", program, OPENBLAS_NUM_THREADS="1")
    assert ends == {(0, "end\n", "")}
