"""The process of one column: it runs each job when asked, and answers with its cost and digest."""

import ctypes
import faulthandler
import gc
import os
import shutil
import subprocess
import tempfile
import time
import traceback
import zlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.jobs import programs

# A job that hangs ends its process after this long, and the remaining jobs get a new one.
HANG_SECONDS = 90
PIECE_BYTES = 16 << 20  # what one thread digests at a time


def digest(result: Any, threads: ThreadPoolExecutor) -> int:
    """A checksum of every byte and its place. A tensor's is made where it is, with no copy."""
    if isinstance(result, torch.Tensor):
        data = result.detach().contiguous().reshape(-1).view(torch.uint8)
        return int((data * torch.arange(1, 2 * len(data) + 1, 2, device=data.device)).sum())
    if isinstance(result, Path):
        return digest(np.memmap(result, mode="r"), threads)
    if isinstance(result, np.ndarray):
        data = result.reshape(-1).view(np.uint8)
        pieces = (data[at : at + PIECE_BYTES] for at in range(0, len(data), PIECE_BYTES))
        return hash(tuple(threads.map(zlib.crc32, pieces)))
    parts = result.values() if isinstance(result, Mapping) else result
    if not (digests := tuple(digest(part, threads) for part in parts)):
        raise ValueError("The job gave no result.")
    return hash(digests)


class Worker:
    def __init__(self, device: str, folder: str) -> None:
        self._site = programs.Site(
            device, Path(folder, "model"), Path(tempfile.mkdtemp(dir=folder))
        )
        self._threads = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
        self._prepared: dict[str, programs.Job] = {}
        torch.backends.cudnn.deterministic = True
        if device != "cpu":
            torch.cuda.set_device(device)
        gc.freeze()  # with the libraries imported, a collection would take as long as a job

    def _finish(self) -> None:
        if self._site.device != "cpu":
            torch.cuda.synchronize()

    def preload(self) -> str:
        return os.environ.get("LD_PRELOAD", "")

    def run(self, name: str) -> dict[str, Any]:
        """The name is that of a function in `programs`, or the path of a compiled program."""
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
        try:
            return self._compiled(name) if os.sep in name else self._python(name)
        except Exception as error:  # the libraries may raise anything
            self._finish()  # after a fault on the device this raises too, and ends the process
            if isinstance(error, ModuleNotFoundError):
                return {"missing": error.name}
            place = traceback.extract_tb(error.__traceback__)[-1]
            return {"error": f"{error!r} at {place.filename}:{place.lineno}"}
        finally:
            faulthandler.cancel_dump_traceback_later()

    def make_model(self) -> str:
        """Returns why it failed, if it did."""
        try:
            torch.manual_seed(0)
            programs.make_model(self._site)
        except Exception as error:  # the jobs that need no model can still run
            return repr(error)
        return ""

    def _compiled(self, path: str) -> dict[str, Any]:
        """It inherits the preload, and times itself."""
        command = [path, str(torch.device(self._site.device).index)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=HANG_SECONDS / 2)
        if done.returncode:
            return {"error": f"status {done.returncode}: {done.stderr.strip()}"}
        seconds, cpu_seconds, checksum = done.stdout.split()
        return {"cost": [float(seconds), float(cpu_seconds)], "digest": checksum}

    def _python(self, name: str) -> dict[str, Any]:
        if name not in self._prepared:
            self._prepared.clear()
            torch.manual_seed(0)
            self._prepared[name] = getattr(programs, name)(self._site)
        try:
            self._finish()
            cpu_start, start = time.process_time(), time.perf_counter()
            result = self._prepared[name]()
            self._finish()
            cost = [time.perf_counter() - start, time.process_time() - cpu_start]
            return {"cost": cost, "digest": digest(result, self._threads)}
        finally:
            result = None
            self._tidy()

    def _tidy(self) -> None:
        """Leaves the next run no warm memory, and the next column no writes to wait for."""
        shutil.rmtree(self._site.output)
        self._site.output.mkdir()
        gc.collect()
        torch.cuda.empty_cache()
        ctypes.CDLL(None).malloc_trim(0)
