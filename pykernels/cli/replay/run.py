"""`pykernels replay`."""

import os

import pykernels as pk
from pykernels.cli.common import images, outputs, system, units
from pykernels.cli.common.errors import CommandError, ExitCode, NoGpuError, UsageError
from pykernels.cli.common.trace.reader import read_trace
from pykernels.cli.replay import charts
from pykernels.cli.replay.player import play
from pykernels.cli.replay.result import Result


class DoesNotFitError(CommandError):
    exit_code = ExitCode.DOES_NOT_FIT


def replay(
    trace_file: str,
    *,
    space: str | None,
    device: int | None,
    limit: str | None,
    passes: int,
    on_device: bool,
    json_file: str | None,
    plot_file: str | None,
) -> None:
    _check_outputs(trace_file, [name for name in (json_file, plot_file) if name is not None])
    image_format = "" if plot_file is None else images.check_possible(plot_file)
    limit_bytes = None if limit is None else _parse_limit(limit)
    gpu = _first_gpu() if on_device else None
    trace = read_trace(trace_file, space=space, device=device)

    result = play(trace, gpu=gpu, limit=limit_bytes, passes=passes)

    # The files come first, so that they are written even if the reader of the summary has left.
    if json_file:
        outputs.write(json_file, result.dumps().encode())
    if plot_file:
        outputs.write(plot_file, charts.as_image(result, image_format))
    if json_file != outputs.STANDARD_OUTPUT:
        print(*_summary(result), sep="\n", flush=True)
    if failure := result.failure:
        where = trace.place(failure.line) + (f" of pass {failure.in_pass}" if passes > 1 else "")
        raise DoesNotFitError(f"{trace_file} does not fit, at {where}: {failure.message}")


def _check_outputs(trace_file: str, names: list[str]) -> None:
    taken = {os.path.realpath(trace_file): "the trace"}
    for name in names:
        if owner := taken.get(path := os.path.realpath(name)):
            raise UsageError(f"Cannot write to '{name}': it is the same file as {owner}.")
        taken[path] = "the other output"
        outputs.check_writable(name)


def _parse_limit(text: str) -> int | None:
    # Only a percentage has a reason to start CUDA.
    of_gpu = "%" in text and pk.backend() != "cpu"
    space = pk.lib.PK_DEVICE if of_gpu else pk.lib.PK_PAGEABLE
    out = pk.ffi.new("uint64_t*")
    if pk.lib.pk_parse_size(os.fsencode(text), space, -1, out) != pk.lib.PK_SUCCESS:
        raise UsageError(f"Bad --limit: {system.last_error()}")
    return int(out[0]) or None


def _first_gpu() -> system.Device:
    if pk.backend() == "cpu":
        raise NoGpuError("--on-device needs a GPU, and the backend is cpu. Replay without it.")
    return system.select_device(0)


def _summary(result: Result) -> list[str]:
    trace = result.trace
    facts = {
        "trace": f"{len(trace.slot):,} events in {trace.memory} memory",
        "passes": f"{result.passes:,}",
        "limit": units.size(result.limit) if result.limit else "none",
        "peak live": _exactly(result.peak_live),
        "peak reserved": _exactly(result.peak_reserved),
        "reserved / live": f"{result.ratio:.3f}" if result.ratio else "-",
        "pages moved": f"{result.pages_moved:,} ({units.size(result.page_bytes)} each)",
        "driver allocations": f"{result.driver_allocations:,}",
    }
    if trace.earlier_blocks:
        facts["live at the start"] = (
            f"{trace.earlier_blocks:,} blocks, {_exactly(trace.earlier_bytes)}"
        )
    if trace.torch_reserved is not None:
        facts["torch had reserved"] = _exactly(trace.torch_reserved)
    if result.limit:
        facts["fits"] = "no" if result.failure else "yes"
    if result.failure:
        facts["stopped"] = f"at {trace.place(result.failure.line)} of pass {result.failure.in_pass}"
        facts["whole trace's peak"] = _exactly(trace.peak_live)
    lines = [result.headline(), *(f"  {label:<20}{fact}" for label, fact in facts.items())]
    for paragraph in (charts.as_text(result.series), result.notes):
        lines += ["", *paragraph] if paragraph else []
    return lines


def _exactly(nbytes: int) -> str:
    return f"{units.size(nbytes)} ({nbytes:,} bytes)"
