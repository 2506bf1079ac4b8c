"""Workers in a container on a large host, which clients/big_host.c stands in for."""

import pytest
from adapters import build


@pytest.mark.backend("cpu")
@pytest.mark.parametrize(("quota", "threads"), [("200000", 2), ("max", 16)])
def test_a_cgroup_quota_limits_the_workers_on_a_large_host(quota, threads, run_python, tmp_path):
    files = {"proc/self/cgroup": "0::/job\n", "sys/fs/cgroup/job/cpu.max": f"{quota} 100000\n"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    host = build("cc", "big_host.c", tmp_path / "host.so", "-shared", "-fPIC", "-ldl")
    source = """
        import os
        import numpy as np
        import pykernels as pk

        before = len(os.listdir("/proc/self/task"))
        assert pk.to_device(np.ones(2**24, "u1")).to_numpy().all()
        print(len(os.listdir("/proc/self/task")) - before)
    """
    settings = {"FAKE_ROOT": str(tmp_path), "PYKERNELS_THREADS": "", "OPENBLAS_NUM_THREADS": "1"}
    workers = int(run_python(source, LD_PRELOAD=str(host), **settings))
    assert workers == threads - 1  # the caller is one
