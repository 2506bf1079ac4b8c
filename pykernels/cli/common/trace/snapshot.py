"""A PyTorch memory snapshot: a pickle of the final segments, and each device's history."""

import pickle
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import IO, Any, NoReturn

from pykernels.cli.common.errors import UsageError
from pykernels.cli.common.trace.events import MAX_BYTES, Events, Log, Memory
from pykernels.cli.common.trace.sheet import quoted

MAGIC = tuple(bytes([0x80, protocol]) for protocol in range(2, 6))
_RESERVES = {"segment_alloc": 1, "segment_map": 1, "segment_free": -1, "segment_unmap": -1}
# A recording may leave out any kind. The first is when the memory can be used again.
_FREES = "free_completed", "free_requested", "free"


class _NoClasses(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(
            f"it names {quoted(f'{module}.{name}')}, and could run any code"
        )


def read(path: Path, file: IO[bytes]) -> dict[Memory, Events]:
    try:
        snapshot = _NoClasses(file).load()
        if isinstance(snapshot, list):  # from before there was a history
            snapshot = {"segments": snapshot}
        segments, histories = snapshot["segments"], snapshot.get("device_traces") or []
        devices = {_count(segment["device"]) for segment in segments} | set(range(len(histories)))
        return {
            Memory("device", device): _read_device(
                [segment for segment in segments if segment["device"] == device],
                histories[device] if device < len(histories) else [],
            )
            for device in devices
        }
    except (pickle.UnpicklingError, EOFError) as error:
        cause = str(error) if "any code" in str(error) else "it is cut off or damaged"
    except KeyError as error:
        cause = f"it lacks {quoted(str(error.args[0]))}"
    except (TypeError, ValueError, AttributeError, IndexError, OverflowError):
        cause = "its contents are of another form"
    raise UsageError(f"{path} is a pickle, but no PyTorch memory snapshot: {cause}.")


def _count(value: Any) -> int:
    if type(value) is not int or not 0 <= value <= MAX_BYTES:
        raise ValueError(value)
    return value


def _read_device(segments: list[Any], history: list[Any]) -> Log:
    log = Log()
    actions = {entry["action"] for entry in history}
    free = next((action for action in _FREES if action in actions), _FREES[0])
    changes = [0]
    for number, entry in enumerate(history, 1):
        if (action := entry["action"]) in ("alloc", free):
            record = log.allocate if action == "alloc" else log.free
            record(entry["addr"], _count(entry["size"]), number)
        elif action in _RESERVES:
            changes.append(_RESERVES[action] * _count(entry["size"]))
        elif action == "oom":
            log.refuse(_count(entry["size"]))
    for address, block in _blocks(segments):
        state = block["state"]
        live = state == "active_allocated" if free == "free_requested" else state != "inactive"
        if live and address not in log.live:
            older = (block.get("history") or [{}])[0].get("real_size", block["size"])
            log.add_earlier(_count(block.get("requested_size", older)))
    at_the_end = sum(_count(segment["total_size"]) for segment in segments)
    log.torch_reserved = at_the_end - sum(changes) + max(accumulate(changes))
    if "alloc" not in actions:
        log.notes.append(
            "The snapshot has no history of allocations, so this is only its last moment. Call "
            "torch.cuda.memory._record_memory_history(max_entries=1_000_000) before the job."
        )
    log.finish()
    return log


def _blocks(segments: list[Any]) -> Iterator[tuple[int, Any]]:
    for segment in segments:
        address = segment["address"]
        for block in segment["blocks"]:
            yield block.get("address", address), block
            address += _count(block["size"])
