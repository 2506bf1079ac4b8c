"""The enumerations of the flat ABI."""

from enum import IntEnum

from .._cffi import lib
from .annotations import Space


class MemorySpace(IntEnum):
    """Where memory is, in the flat ABI's terms: DEVICE, HOST (pinned), PAGEABLE or NULL."""

    NULL = lib.MemorySpace_Null
    HOST = lib.MemorySpace_Host
    DEVICE = lib.MemorySpace_Device
    PAGEABLE = lib.MemorySpace_Pageable


SPACE_NAMES: dict[int, Space] = {
    MemorySpace.DEVICE: "device",
    MemorySpace.HOST: "pinned",
    MemorySpace.PAGEABLE: "pageable",
}


class MathDomain(IntEnum):
    """An element type, in the flat ABI's terms.

    BOOL; INT8, INT16, INT (32 bits), INT64; UNSIGNED_CHAR, UINT16, UINT32, UINT64; HALF, BFLOAT16,
    FLOAT, DOUBLE; COMPLEX64, COMPLEX128. NULL stands for any other dtype or byte order.
    """

    NULL = lib.MathDomain_Null
    INT = lib.MathDomain_Int
    FLOAT = lib.MathDomain_Float
    DOUBLE = lib.MathDomain_Double
    UNSIGNED_CHAR = lib.MathDomain_UnsignedChar
    BOOL = lib.MathDomain_Bool
    INT8 = lib.MathDomain_Int8
    INT16 = lib.MathDomain_Int16
    INT64 = lib.MathDomain_Int64
    UINT16 = lib.MathDomain_UInt16
    UINT32 = lib.MathDomain_UInt32
    UINT64 = lib.MathDomain_UInt64
    HALF = lib.MathDomain_Half
    BFLOAT16 = lib.MathDomain_BFloat16
    COMPLEX64 = lib.MathDomain_Complex64
    COMPLEX128 = lib.MathDomain_Complex128
