"""Round trips without a copy through torch, CuPy, JAX and Numba, where they are installed."""

import numpy as np
import pytest
from machines import write_late

import pykernels as pk

COUNT = 4096
VALUES = np.arange(24, dtype="f4").reshape(4, 6)

pytestmark = pytest.mark.backend("cpu", "cuda")


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if pk.backend() == "cuda" and not torch.cuda.is_available():
        pytest.skip("this torch has no CUDA")
    return torch


@pytest.fixture
def cupy():
    if pk.backend() != "cuda":
        pytest.skip("CuPy needs a real GPU")
    return pytest.importorskip("cupy")


@pytest.fixture
def jax():
    jax = pytest.importorskip("jax")
    if (jax.default_backend() == "gpu") != (pk.backend() == "cuda"):
        pytest.skip(f"JAX runs on the {jax.default_backend()} here")
    return jax


@pytest.fixture
def numba_cuda():
    if pk.backend() != "cuda":
        pytest.skip("Numba's arrays need a real GPU")
    cuda = pytest.importorskip("numba.cuda")
    if not cuda.is_available():
        pytest.skip("this Numba has no CUDA")
    return cuda


@pytest.fixture
def late_sevens(machine):
    """A buffer whose own non-default stream has yet to fill it with 7."""
    stream = pk.Stream()
    buffer = pk.zeros(COUNT, "u1", stream=stream)

    def start():
        write_late(machine, buffer.pointer, 7, COUNT, stream.handle)
        return buffer

    return start


def test_torch_shares_a_buffer_both_ways(torch, space):
    with pk.empty(VALUES.shape, "f4", space=space) as buffer:
        pk.copy(buffer, VALUES)
        view = buffer[1:, ::2].T
        tensor = torch.from_dlpack(view)
        assert tensor.data_ptr() == view.pointer
        assert tensor.is_cuda == (space == "device" and pk.backend() == "cuda")
    assert tensor.tolist() == VALUES[1:, ::2].T.tolist()
    back = pk.as_buffer(tensor)
    assert (back.pointer, back.shape, back.strides) == (tensor.data_ptr(), view.shape, view.strides)
    pk.copy(tensor, 5)
    assert tensor.tolist() == back.to_numpy().tolist() == [[5] * 3] * 3


@pytest.mark.parametrize("dtype", ["bool", "int64", "float16", "bfloat16", "complex64"])
def test_torch_agrees_on_dtypes(torch, dtype):
    pytest.importorskip("ml_dtypes")
    tensor = torch.from_dlpack(pk.to_device([0, 1], dtype))
    assert (tensor.dtype, tensor.tolist()) == (getattr(torch, dtype), [0, 1])
    assert pk.as_buffer(tensor).dtype.name == dtype


@pytest.mark.gpu
def test_torch_takes_the_cuda_array_interface_and_gives_pinned_tensors(torch):
    buffer = pk.to_device(VALUES)
    interface = {"__cuda_array_interface__": buffer.__cuda_array_interface__}
    tensor = torch.as_tensor(type("Interface", (), interface)(), device="cuda")
    assert (tensor.data_ptr(), tensor.tolist()) == (buffer.pointer, VALUES.tolist())
    pinned = torch.zeros(VALUES.shape).pin_memory()
    pk.copy(pinned, buffer)
    assert pinned.tolist() == VALUES.tolist()
    assert pk.as_buffer(pinned).memory_space is pk.MemorySpace.HOST


@pytest.mark.gpu
def test_torch_and_we_follow_each_others_streams(torch, machine, late_sevens):
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        tensor = torch.from_dlpack(late_sevens())
        assert (tensor.cpu().numpy() == 7).all()
        write_late(machine, tensor.data_ptr(), 8, COUNT, stream.cuda_stream)
        assert (pk.to_device(tensor).to_numpy() == 8).all()
    assert pk.full(1, 3, stream=stream).to_numpy() == 3


@pytest.mark.parametrize("protocol", ["asarray", "from_dlpack"])
def test_cupy_shares_a_buffer_both_ways_and_in_order(cupy, protocol, machine, late_sevens):
    stream = cupy.cuda.Stream(non_blocking=True)
    with stream:
        buffer = late_sevens()
        array = getattr(cupy, protocol)(buffer.reshape(64, 64))
        assert array.data.ptr == buffer.pointer
        assert (array.get() == 7).all()
        back = pk.as_buffer(array[1:, ::2])
        assert (back.pointer, back.strides) == (buffer.pointer + 64, (64, 2))
        write_late(machine, buffer.pointer, 8, COUNT, stream.ptr)
        assert (back.to_numpy() == 8).all()
        pk.copy(array, 9, stream=stream)
        assert (array.get() == 9).all()


@pytest.mark.parametrize("key", [..., np.s_[::-1, 1::2], np.s_[1, 2, ...], np.s_[:0]], ids=str)
def test_cupys_views_are_read_and_written_as_numpys(cupy, key):
    array, model = cupy.asarray(VALUES), VALUES.copy()
    assert pk.to_device(array[key]).to_numpy().tolist() == model[key].tolist()
    for write in pk.copy, lambda dst, src: pk.copy_many([dst], [src]):
        model[key] += 1
        write(array[key], cupy.asarray(model.astype("f8"))[key])
        assert array.get().tolist() == model.tolist()
    with pytest.raises(TypeError, match="forbids a cast"):
        pk.copy(cupy.zeros((4, 6), "i4"), array)


def test_jax_shares_a_buffer_both_ways_but_is_never_written(jax):
    buffer = pk.to_device(VALUES)
    array = jax.dlpack.from_dlpack(buffer)
    assert array.unsafe_buffer_pointer() == buffer.pointer == pk.as_buffer(array).pointer
    assert np.asarray(array).tolist() == pk.to_device(array).to_numpy().tolist() == VALUES.tolist()
    with pytest.raises(ValueError, match="read-only"):
        pk.copy(array, 0)


@pytest.mark.gpu
def test_jax_and_we_follow_each_others_streams(jax, late_sevens):
    assert (np.asarray(jax.dlpack.from_dlpack(late_sevens())) == 7).all()
    fresh = jax.device_put(VALUES)
    assert pk.to_device(fresh, stream=pk.Stream()).to_numpy().tolist() == VALUES.tolist()


def test_numba_shares_a_buffer_both_ways_and_in_order(numba_cuda, machine, late_sevens):
    stream = numba_cuda.stream()  # first, so that Numba's start does not outlast the delay
    buffer = late_sevens()
    array = numba_cuda.as_cuda_array(buffer)
    assert array.__cuda_array_interface__["data"][0] == buffer.pointer
    assert (array.copy_to_host() == 7).all()

    # The default stream would wait for one of Numba's own, and so hide a missing wait.
    handle = machine.stream()
    theirs = numba_cuda.device_array(COUNT, "u1", stream=numba_cuda.external_stream(handle))
    pointer = theirs.__cuda_array_interface__["data"][0]
    write_late(machine, pointer, 8, COUNT, handle)
    back = pk.as_buffer(theirs)
    assert back.pointer == pointer
    assert (back.to_numpy() == 8).all()
    assert pk.full(1, 3, stream=stream).to_numpy() == 3


def round_trip_while_stalled(machine, adopt, address):
    """Ours, theirs, ours again and a copy of that are all queued behind the stalled producer."""
    producer, reader = pk.Stream(), pk.Stream()
    buffer, result = pk.zeros(COUNT, "u1", stream=producer), pk.zeros(COUNT, "u1", stream=reader)
    # A first call may load code, which waits for the device.
    pk.copy(result, pk.as_buffer(adopt(buffer)), stream=reader)
    machine.fill(buffer.pointer, 0, COUNT, producer.handle)
    pk.synchronize()
    machine.stall(producer.handle)
    machine.fill(buffer.pointer, 7, COUNT, producer.handle)
    theirs = adopt(buffer)
    back = pk.as_buffer(theirs)
    pk.copy(result, back, stream=reader)
    (status,) = machine.runtime.cudaStreamQuery(producer.handle)
    machine.drain()
    assert address(theirs) == back.pointer == buffer.pointer
    assert (result.to_numpy() == 7).all()
    assert status.name == "cudaErrorNotReady"


@pytest.mark.gpu
def test_a_round_trip_through_torch_does_not_wait_for_a_stalled_producer(torch, machine):
    with torch.cuda.stream(torch.cuda.Stream()):
        round_trip_while_stalled(machine, torch.from_dlpack, torch.Tensor.data_ptr)


def test_a_round_trip_through_cupy_does_not_wait_for_a_stalled_producer(cupy, machine):
    with cupy.cuda.Stream(non_blocking=True):
        round_trip_while_stalled(machine, cupy.from_dlpack, lambda array: array.data.ptr)


def test_a_round_trip_through_numba_does_not_wait_for_a_stalled_producer(numba_cuda, machine):
    round_trip_while_stalled(
        machine,
        lambda buffer: numba_cuda.as_cuda_array(buffer, sync=False),
        lambda array: array.__cuda_array_interface__["data"][0],
    )


@pytest.mark.gpu
def test_a_round_trip_through_jax_follows_a_late_producer(jax, late_sevens):
    """JAX may make the host wait, so this producer ends by itself."""
    jax.dlpack.from_dlpack(pk.zeros(COUNT, "u1")).block_until_ready()
    reader = pk.Stream()
    buffer = late_sevens()
    back = pk.as_buffer(jax.dlpack.from_dlpack(buffer))
    assert back.pointer == buffer.pointer
    assert (back.to_numpy(stream=reader) == 7).all()
