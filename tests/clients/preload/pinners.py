"""pinners.py LIBRARY: an ordinary script whose library pins memory. It prints a hash."""

import hashlib
import os
import sys

import numpy as np

data = np.random.default_rng(0).integers(0, 1000, (48, 1 << 19), np.int32)


def with_torch():
    import torch

    # The forked workers read pinned memory, and are forked again after more has been pinned.
    dataset = torch.from_numpy(data).pin_memory()
    loader = torch.utils.data.DataLoader(
        dataset, batch_size=4, num_workers=2, pin_memory=True, multiprocessing_context="fork"
    )
    sums = [batch.cuda(non_blocking=True).sum(1) for _ in range(2) for batch in loader]
    return torch.cat(sums).cpu().numpy()


def with_cupy():
    import cupy

    return cupy.asarray(data).sum(axis=1).get()


def with_jax():
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax

    return np.asarray(jax.device_put(data).sum(axis=1))


result = globals()[f"with_{sys.argv[1]}"]()
assert np.array_equal(result[: len(data)], data.sum(axis=1))
sys.stdout.write(hashlib.sha256(result.tobytes()).hexdigest() + "\n")  # whole, as ranks share it
