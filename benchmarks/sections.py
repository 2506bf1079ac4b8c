"""Every section: those of `pykernels bench`, and the rest."""

from collections.abc import Sequence
from functools import partial

from benchmarks.allocation import pools, python_alloc
from benchmarks.arrays import paging
from benchmarks.arrays import tables as arrays
from benchmarks.checkpoints.tables import load_and_save
from benchmarks.copies import cores, link, stress
from benchmarks.installations import Installation
from benchmarks.isolated import in_fresh_process
from benchmarks.jobs.tables import with_and_without
from benchmarks.pinning import tables as pinning
from benchmarks.sweep import tables as sweep
from benchmarks.with_torch import suspension
from benchmarks.with_torch.training import transformer
from pykernels.cli.bench.sections import FROM_C, WITH_PEERS, Section

TORCH = ("torch",)
MODELS = ("torch", "transformers", "accelerate")

_tensors = in_fresh_process("benchmarks.with_torch.tensors:measure")
_checkpoints = in_fresh_process("benchmarks.checkpoints.training:measure")
_one_core = in_fresh_process("benchmarks.copies.stress:one_core", one_core=True)
_memory = in_fresh_process("benchmarks.copies.host_memory:extra_memory")


def every_section(beside: Sequence[Installation] = ()) -> list[Section]:
    copies = partial(link.as_programs_copy, beside=beside)
    jobs = partial(with_and_without, beside=beside)
    # Files need most of the card, and so come before the peers, whose caches cannot all be emptied.
    return [
        *FROM_C,
        Section("link", "copies as programs make them, against pinned", copies, gpu=True),
        Section("asleep", "copies after a pause, with the workers asleep", stress.asleep),
        Section("busy", "copies while every core is busy", stress.busy),
        Section("live-blocks", "allocation among a million live blocks", pools.live_blocks),
        Section("workspace", "allocation in a workspace, against the pool", pools.in_a_workspace),
        Section("files", "loading and saving, against other loaders", load_and_save, needs=TORCH),
        Section(
            "jobs", "whole jobs, plain and under `pykernels run`", jobs, gpu=True, needs=MODELS
        ),
        Section(
            "pinning",
            "pinning under `pykernels run`, and in place",
            pinning.measure,
            gpu=True,
            needs=("torch", "cupy"),
        ),
        *WITH_PEERS,
        Section("python-alloc", "pk.empty, against other libraries", python_alloc.empty_and_drop),
        Section("layouts", "slices and transposes, up and down", arrays.layouts),
        Section("casts", "uploads that convert", arrays.casts),
        Section("batches", "uploads of many arrays, and of random rows", arrays.batches),
        Section("transpose", "transposes within the device", arrays.transpose),
        Section("widths", "rows of every width, and tiny arrays", arrays.widths),
        Section("overlap", "an upload and a download at once", arrays.overlap),
        Section("memmap", "an upload of a mapped file", arrays.memmap),
        Section("scatter", "rows by index at both ends", paging.swap_out, needs=TORCH),
        Section(
            "cores", "the default threads, against a set count", cores.four_processes, gpu=True
        ),
        Section("training", "a transformer on our pool", transformer, gpu=True, needs=TORCH),
        Section("torch", "pykernels.torch, against torch", _tensors, gpu=True, needs=TORCH),
        Section("checkpoints", "saving and loading a training run", _checkpoints, needs=TORCH),
        Section("suspend", "giving memory back", suspension.measure, gpu=True, needs=TORCH),
        Section("sweep", "every call, against the best one without us", sweep.measure),
        Section("one-core", "copies in a process that has one core", _one_core),
        Section("memory", "extra host memory during large copies", _memory),
    ]
