"""For short scripts that call the stand-in driver, which touches no page that it pins."""

import ctypes
import mmap
import os
import sys
from ctypes import byref, c_size_t, c_uint64, c_void_p

MIB = 1 << 20
cu = ctypes.CDLL("libcuda.so.1")
libc = ctypes.CDLL(None, use_errno=True)
_kept = []


def call(function, *arguments):
    """By its exported name. Numbers are passed whole."""
    function = getattr(cu, function) if isinstance(function, str) else function
    return function(*(c_uint64(each) if isinstance(each, int) else each for each in arguments))


def look_up(name, version, per_thread=False):
    found = c_void_p()
    assert call("cuGetProcAddress_v2", name.encode(), byref(found), version, 2 * per_thread, 0) == 0
    return ctypes.CFUNCTYPE(ctypes.c_int)(found.value)


def allocate(function, size, *more):
    pointer = c_void_p()
    assert call(function, byref(pointer), size, *more) == 0
    return pointer.value


def mapping(size, flags=mmap.MAP_PRIVATE, file=-1):
    _kept.append(mmap.mmap(file, size, flags))
    return ctypes.addressof(ctypes.c_char.from_buffer(_kept[-1]))


def resident(address, size):
    """The share of its pages that the range has."""
    pages = ctypes.create_string_buffer(size // mmap.PAGESIZE)
    assert libc.mincore(c_void_p(address), c_size_t(size), pages) == 0
    return sum(page & 1 for page in pages.raw) / len(pages)


def has_library():
    with open("/proc/self/maps") as maps:
        return "libpykernels.so" in maps.read()


def in_child(function):
    """Its result is the child's exit status."""
    sys.stdout.flush()
    if os.fork() == 0:
        os._exit(function())
    return os.waitstatus_to_exitcode(os.wait()[1])
