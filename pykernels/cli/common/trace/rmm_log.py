"""The rows of a log by RMM's logging adaptor."""

import re

from pykernels.cli.common.trace.events import Events, Log, Memory
from pykernels.cli.common.trace.sheet import Sheet, quoted, tidy
from pykernels.cli.common.trace.sizes import SizeReader

KIND, COLUMNS = "an RMM log", ("Action", "Pointer", "Size")
_FREES = "free", "deallocate"
_FAILURE = "allocate failure"


def read(sheet: Sheet) -> dict[Memory, Events]:
    log, sizes = Log(), SizeReader(sheet)
    places = [sheet.columns[name.lower()] for name in COLUMNS]
    for row in sheet.rows():
        if not row or sheet.is_filler(row):
            continue
        if len(row) < len(sheet.header) and not sheet.line_ended:
            log.notes.append(f"Line {sheet.line} is cut off, as by a crash, and is left out.")
            continue
        row += [""] * (len(sheet.header) - len(row))
        action, pointer, cell = (tidy(row[place]).lower() for place in places)
        if action not in ("allocate", _FAILURE, *_FREES):
            raise sheet.error(f"the action {quoted(action)} is none of RMM's")
        if not re.fullmatch(r"0x[0-9a-f]{1,16}|0|\(nil\)", pointer):
            raise sheet.error(f"the pointer {quoted(pointer)} is not hexadecimal")
        if not cell:
            raise sheet.error("the size is missing")
        size, address = sizes.read(cell), 0 if pointer == "(nil)" else int(pointer, 16)
        if action == _FAILURE:
            log.refuse(size)
        elif address:
            (log.free if action in _FREES else log.allocate)(address, size, sheet.line)
    log.notes += sizes.finish()
    log.finish()
    # RMM writes a file for each device, and says which only in its name.
    device = re.search(r"\.dev(\d{1,4})\b", sheet.path.name)
    return {Memory("device", int(device[1]) if device else 0): log}
