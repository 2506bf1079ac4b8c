"""Three kernels for a real GPU. They are PTX, so they need no compiler but the driver's."""

import ctypes
import functools

EACH_WORD = """
.visible .entry {name}(.param .u64 dst, .param .u64 source, .param .u64 bytes) {{
    .reg .pred %done;
    .reg .u32 %block, %threads, %thread, %word;
    .reg .u64 %dst, %source, %bytes, %offset, %at;
    ld.param.u64 %dst, [dst];
    ld.param.u64 %source, [source];
    ld.param.u64 %bytes, [bytes];
    mov.u32 %block, %ctaid.x;
    mov.u32 %threads, %ntid.x;
    mov.u32 %thread, %tid.x;
    mad.lo.u32 %thread, %block, %threads, %thread;
    mul.wide.u32 %offset, %thread, 4;
    setp.ge.u64 %done, %offset, %bytes;
    @%done ret;
    {load}
    add.u64 %at, %dst, %offset;
    st.global.u32 [%at], %word;
    ret;
}}
"""

SPIN = """
.visible .entry spin(.param .u64 flag, .param .u64 nanoseconds) {
    .reg .pred %go_on;
    .reg .u32 %raised;
    .reg .u64 %flag, %end, %now;
    ld.param.u64 %flag, [flag];
    ld.param.u64 %end, [nanoseconds];
    mov.u64 %now, %globaltimer;
    add.u64 %end, %end, %now;
AGAIN:
    ld.volatile.global.u32 %raised, [%flag];
    mov.u64 %now, %globaltimer;
    setp.eq.u32 %go_on, %raised, 0;
    setp.lt.and.u64 %go_on, %now, %end, %go_on;
    @%go_on bra AGAIN;
    ret;
}
"""

PTX = (
    ".version 6.0\n.target sm_50\n.address_size 64\n"
    + EACH_WORD.format(name="fill", load="cvt.u32.u64 %word, %source;")
    + EACH_WORD.format(
        name="copy", load="add.u64 %at, %source, %offset; ld.global.u32 %word, [%at];"
    )
    + SPIN
)
THREADS = 256
WORD = 4


class Kernels:
    """Loaded in the current context. Addresses and sizes are multiples of 4."""

    def __init__(self):
        self.driver, module = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        assert self.driver.cuModuleLoadData(ctypes.byref(module), PTX.encode()) == 0
        self.functions = {name: ctypes.c_void_p() for name in (b"fill", b"copy", b"spin")}
        for name, function in self.functions.items():
            assert self.driver.cuModuleGetFunction(ctypes.byref(function), module, name) == 0

    def fill(self, pointer, byte, nbytes, stream):
        self.launch(b"fill", nbytes // WORD, stream, pointer, byte * 0x01010101, nbytes)

    def copy(self, dst, src, nbytes, stream):
        self.launch(b"copy", nbytes // WORD, stream, dst, src, nbytes)

    def spin(self, flag, seconds, stream):
        """Run until the word at `flag` is set, or the time is up."""
        self.launch(b"spin", 1, stream, flag, int(seconds * 1e9))

    def launch(self, name, threads, stream, *arguments):
        values = [ctypes.c_uint64(argument) for argument in arguments]
        addresses = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        grid, block = (-(-threads // THREADS), 1, 1), (min(threads, THREADS), 1, 1)
        status = self.driver.cuLaunchKernel(
            self.functions[name], *grid, *block, 0, ctypes.c_void_p(stream), addresses, None
        )
        assert status == 0


loaded_kernels = functools.cache(Kernels)
