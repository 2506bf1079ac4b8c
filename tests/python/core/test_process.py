"""Import, fork and settings, each in an interpreter of its own."""

import importlib.metadata
import shutil
import subprocess

import pytest

import pykernels as pk


@pytest.mark.backend("cpu", "cuda")
def test_importing_and_host_work_start_nothing(run_python):
    output = run_python("""
        import os, sys
        import numpy as np
        import pykernels as pk

        print(sorted({"rich", "torch", "cupy", "jax", "cuda", "ml_dtypes"} & set(sys.modules)))
        print("libcuda." in open("/proc/self/maps").read(), flush=True)
        pk.copy(pk.zeros(4, "f4", space="pageable"), np.ones(4))
        if os.fork() == 0:
            os._exit(int(pk.full(1, 42).to_numpy()[0]))
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """)
    assert output.split() == ["[]", "False", "42"]


def test_a_forked_child_drops_what_it_inherited_and_the_parent_exits_silently(run_python):
    output = run_python("""
        import os, sys
        from types import SimpleNamespace
        import numpy as np
        import pykernels as pk

        data = np.arange(2**21)
        stream = pk.Stream()
        buffer, pinned = pk.to_device(data, stream=stream), pk.zeros(9, "u1", space="pinned")
        if os.fork() == 0:
            assert "device 0" in repr(buffer)
            del buffer, pinned, stream
            pageable = pk.empty(data.shape, int, space="pageable")
            pk.copy(pageable, data)
            assert np.array_equal(pageable, data)
            try:
                print(pk.full(1, 42).to_numpy()[0])
            except pk.Error as error:
                print(error.status, "fork" in str(error))
            sys.stdout.flush()
            os._exit(0)
        assert os.wait()[1] == 0
        assert np.array_equal(buffer.to_numpy(), data)

        # All of this is live, and some of it pending, at exit.
        exports = np.asarray(pinned), buffer.__dlpack__(), pk.as_buffer(data).__dlpack__()
        foreign = SimpleNamespace(
            __dlpack__=buffer.__dlpack__, __dlpack_device__=buffer.__dlpack_device__
        )
        pending = pk.to_device(foreign, stream=stream)
    """)
    assert output.split() == (["42"] if pk.backend() == "cpu" else ["3", "True"])


@pytest.mark.backend("cuda", "sim")
def test_a_forked_child_can_ask_about_everything_and_gets_no_cached_gpu_memory(run_python):
    output = run_python("""
        import os, sys
        import numpy as np
        import pykernels as pk

        stream, workspace, pinned = pk.Stream(), pk.Workspace(4096, 4096), pk.default_pool("pinned")
        buffers = [pk.full(64, 7, "u1", space=space) for space in ("device", "pinned") * 2][:2]
        transfer = pk.copy_async(*buffers, stream=stream)
        batches = pk.prefetch([np.ones(2)] * 9)
        next(batches)
        pool = pk.default_pool()
        with workspace:
            if os.fork() == 0:
                assert [buffer.device for buffer in buffers] == [0, None]
                assert pool.stats().live_blocks == len(pool.blocks())
                repr([buffers, stream, workspace, pool, transfer])
                for options in ({}, {"space": "pinned"}, {"pool": pool}, {"pool": pinned}):
                    try:
                        pk.empty(64, "u1", **options)
                    except pk.Error as error:
                        print(error.status, "fork" in str(error))
                del buffers, transfer, batches, stream
                sys.stdout.flush()
                os._exit(0)
        assert os.wait()[1] == 0
        assert all((buffer.to_numpy() == 7).all() for buffer in buffers)
        assert len(list(batches)) == 8
    """)
    assert output.split() == ["3", "True"] * 4


@pytest.mark.gpu
def test_the_error_names_the_fork_when_it_was_another_library_that_started_cuda(run_python):
    output = run_python("""
        import ctypes, os
        import pykernels as pk

        assert ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
        if os.fork() == 0:
            assert pk.full(4, 7, space="pageable").to_numpy().tolist() == [7] * 4
            try:
                pk.empty(1, "u1")
            except pk.Error as error:
                print(error.status, "fork" in str(error), flush=True)
            os._exit(0)
        assert os.wait()[1] == 0
    """)
    assert output.split() == ["3", "True"]


def test_a_forked_child_can_close_inherited_pools_and_use_a_pageable_one(run_python):
    output = run_python("""
        import os
        import pykernels as pk

        pools = [pk.Pool(space) for space in ("device", "pinned", "pageable")]
        buffers = [pk.full(2**21, 7, "u1", pool=pool) for pool in pools]
        if os.fork() == 0:
            buffers[2].fill(1)
            buffers.clear()
            result = pk.full(2**21, 42, "u1", pool=pools[2]).to_numpy()[-1]
            for pool in pools:
                pool.close()
            os._exit(int(result))
        print(os.waitstatus_to_exitcode(os.wait()[1]), *(b.to_numpy().mean() for b in buffers))
    """)
    assert output.split() == ["42", "7.0", "7.0", "7.0"]


def test_the_version_is_the_installed_one():
    assert pk.__version__ == importlib.metadata.version("pykernels")


@pytest.mark.backend("cpu")
def test_a_bad_setting_is_an_error_that_names_it(run_python):
    source = """
        import pykernels as pk
        try:
            pk.backend()
        except pk.Error as error:
            print(error)
    """
    assert "PYKERNELS_BACKEND" in run_python(source, PYKERNELS_BACKEND="abacus")


@pytest.mark.backend("cpu")
def test_flat_names_are_ours_even_if_another_library_was_preloaded(run_python, tmp_path):
    compiler = shutil.which("cc") or pytest.skip("needs a C compiler")
    source, rival = tmp_path / "rival.c", tmp_path / "rival.so"
    source.write_text("int _GetDeviceCount(int* count) { (void)count; return 77; }")
    subprocess.run([compiler, "-shared", "-fPIC", "-o", rival, source], check=True)
    script = """
        import ctypes
        import pykernels as pk
        print(ctypes.CDLL(None)._GetDeviceCount(None), pk.lib._GetDeviceCount(pk.ffi.new("int*")))
    """
    assert run_python(script, LD_PRELOAD=str(rival)).split() == ["77", "0"]
