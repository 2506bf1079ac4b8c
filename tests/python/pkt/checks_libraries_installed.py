"""Other libraries after install("torch")."""

import other_libraries

import pykernels as pk


def start():
    pk.integrations.install("torch")


def check_from_pretrained():
    weight = other_libraries.load_a_pretrained_model()
    assert weight.data_ptr() in [block.pointer for block in pk.default_pool().blocks()]


def check_device_stats_monitor():
    other_libraries.train_with_lightnings_monitor()
