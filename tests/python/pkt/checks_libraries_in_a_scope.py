"""Other libraries under use_pool."""

import other_libraries

import pykernels as pk
import pykernels.torch as pkt


def start():
    pass


def check_from_pretrained():
    with pkt.use_pool(pk.Pool()):
        assert other_libraries.load_a_pretrained_model().is_cuda


def check_device_stats_monitor():
    with pkt.use_pool(pool := pk.Pool()):
        other_libraries.train_with_lightnings_monitor()
    assert pool.stats().used > 0
