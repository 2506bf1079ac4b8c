"""A file's bytes as lines of text. It is read once and in blocks, so a pipe will do."""

import codecs
import io
import math
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from pykernels.cli.common.errors import UsageError

_ENCODINGS = ["ascii", "utf_8", "cp1252", "utf_16", "utf_16_le", "utf_16_be"]
_BLOCK_BYTES = 1 << 16


def read_lines(path: Path, data: IO[bytes], longest: int) -> Iterator[str]:
    """Every line end becomes a line feed. The reading may end inside a line beyond `longest`."""
    line_ends, rest = io.IncrementalNewlineDecoder(None, translate=True), ""
    for text in _decode(path, data):
        *lines, rest = (rest + line_ends.decode(text, final=not text)).split("\n")
        yield from (f"{line}\n" for line in lines)
        if len(rest) > longest:
            break
    if rest:
        yield rest


def _decode(path: Path, data: IO[bytes]) -> Iterator[str]:
    """The text in pieces, of which the last is empty."""
    start = block = _read_block(data)
    if (encoding := _encoding(path, start)) == "ascii":
        # UTF-8 and Windows-1252 differ only from the first other character, which may come late.
        while block and block.isascii():
            yield block.decode("ascii")
            block = _read_block(data)
        if block:
            encoding = _encoding(path, start + block)
    # A damaged byte stays visible, so that the cell which holds it is refused by its line.
    decoder = codecs.getincrementaldecoder(encoding)("backslashreplace")
    while block:
        yield decoder.decode(block)
        block = _read_block(data)
    yield decoder.decode(b"", final=True)
    yield ""


def _encoding(path: Path, sample: bytes) -> str:
    # Imported here, since every command loads this module and few read a trace.
    from charset_normalizer import from_bytes

    # With no threshold, columns of numbers are not refused for looking unlike prose.
    found = from_bytes(sample, cp_isolation=_ENCODINGS, threshold=math.inf).best()
    if found is None:
        raise UsageError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252.")
    return found.encoding


def _read_block(data: IO[bytes]) -> bytes:
    """A sample that ends inside a character is not valid text, so a block runs on to ASCII."""
    block = data.read(_BLOCK_BYTES)
    while not block[-1:].isascii() and len(block) < 2 * _BLOCK_BYTES and (more := data.read(2)):
        block += more
    return block
