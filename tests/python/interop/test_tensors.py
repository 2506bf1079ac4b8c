"""torch tensors whose bytes are not their values, or are not there."""

import pickle
import warnings

import numpy as np
import pytest
from entries import each_read, each_write
from machines import write_late
from toolchains import require_package

import pykernels as pk

NUMBERS = np.array([1 + 2j, 3 - 4j, -5 + 6j], "c8")
ONES = np.ones(50, "f4")

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:torch", "ignore:ComplexHalf")


@pytest.fixture(scope="module")
def torch():
    require_package("torch")
    import torch

    return torch


@pytest.fixture
def cuda(torch):
    if not torch.cuda.is_available():
        pytest.skip("this torch has no CUDA")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("cuda")
    return request.param


LAZY = {
    "conjugate": (lambda torch, z: z.conj(), NUMBERS.conj()),
    "negative": (lambda torch, z: z.conj().imag, -NUMBERS.imag),
    "both": (lambda torch, z: torch._neg_view(z.conj()), -NUMBERS.conj()),
    "strided": (lambda torch, z: z.expand(2, 3).mH, np.stack([NUMBERS.conj()] * 2, 1)),
    "with grad": (lambda torch, z: z.requires_grad_().conj().imag, -NUMBERS.imag),
}


@each_read
@pytest.mark.parametrize("state", LAZY)
def test_a_lazy_source_gives_its_values(torch, device, state, read):
    make, expected = LAZY[state]
    stored = torch.tensor(NUMBERS, device=device)
    assert read(make(torch, stored), expected).tolist() == expected.tolist()
    assert stored.tolist() == NUMBERS.tolist()


def test_a_lazy_element_or_nothing_at_all_is_resolved_too(torch, device):
    lazy = torch.tensor(NUMBERS, device=device).conj()
    assert pk.to_device(lazy[1]).to_numpy() == 3 + 4j
    assert pk.to_device(lazy[:0]).shape == (0,)


def test_lazy_rows_choose_by_their_values(torch, device):
    result = np.zeros(2, int)
    pk.gather(result, np.arange(5), torch._neg_view(torch.tensor([1, -2], device=device)))
    assert result.tolist() == [4, 2]


@each_write
@pytest.mark.parametrize("state", ["conjugate", "negative"])
def test_a_lazy_destination_is_refused(torch, device, state, write):
    make, values = LAZY[state]
    stored = torch.tensor(NUMBERS, device=device)
    with pytest.raises(pk.Error, match=f"{state} bit.*resolve_"):
        write(make(torch, stored), np.zeros_like(values))
    assert stored.tolist() == NUMBERS.tolist()


@pytest.mark.parametrize("state", ["conjugate", "negative"])
def test_as_buffer_refuses_a_lazy_tensor(torch, device, state):
    with pytest.raises(pk.Error, match=f"{state} bit.*resolve_"):
        pk.as_buffer(LAZY[state][0](torch, torch.tensor(NUMBERS, device=device)))


def test_a_lazy_tensor_is_resolved_after_the_work_in_the_stream(torch, device, machine):
    stored, stream = torch.zeros(64, dtype=torch.int8, device=device), pk.Stream()
    sevens = pk.zeros(64, "i1", stream=stream)
    write_late(machine, sevens.pointer, 7, 64, stream.handle)
    transfer = pk.copy_async(stored, sevens, stream=stream)
    assert pk.to_device(torch._neg_view(stored), stream=stream).to_numpy().tolist() == [-7] * 64
    transfer.wait()


@pytest.mark.gpu
def test_a_lazy_tensor_is_resolved_after_the_work_in_torchs_stream(torch, cuda, machine):
    theirs = torch.cuda.Stream()
    with torch.cuda.stream(theirs):
        stored = torch.zeros(64, dtype=torch.int8, device="cuda")
        write_late(machine, stored.data_ptr(), 7, 64, theirs.cuda_stream)
        result = pk.to_device(torch._neg_view(stored), stream=pk.Stream())
    assert result.to_numpy().tolist() == [-7] * 64


@each_read
def test_a_source_that_requires_grad_gives_its_values(torch, device, read):
    weight = torch.nn.Parameter(torch.ones(50, device=device))
    assert read(weight, ONES).tolist() == [1] * 50
    assert read(weight * 2, ONES).tolist() == [2] * 50
    assert weight.requires_grad


@each_write
def test_a_destination_that_requires_grad_must_be_detached(torch, device, write):
    weight = torch.nn.Parameter(torch.zeros(50, device=device))
    for use in (pk.as_buffer, lambda dst: write(dst, ONES)):
        with pytest.raises(pk.Error, match=r"requires grad.*detach"):
            use(weight)
    assert weight.tolist() == [0] * 50
    write(weight.detach(), ONES)
    assert weight.tolist() == [1] * 50


@each_write
@pytest.mark.parametrize("wrapped", [False, True])
def test_autograd_notices_a_write_to_a_saved_tensor(torch, device, write, wrapped):
    weight, saved = (
        torch.ones(50, device=device, requires_grad=True),
        torch.zeros(50, device=device),
    )
    dst = pk.as_buffer(saved)[:] if wrapped else saved
    loss = (weight * saved).sum()
    write(dst, ONES)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_only_a_write_raises_the_version(torch, device, tmp_path):
    tensor = torch.zeros(50, device=device)
    buffer, path = pk.as_buffer(tensor), tmp_path / "a.npy"
    pk.save(path, tensor)
    pk.copy_many([np.empty(50, "f4")], [tensor])
    with pytest.raises(ValueError, match="broadcast"):
        pk.copy(tensor, ONES[:7])
    assert tensor._version == 0
    writes = [
        lambda: buffer.fill(1),
        lambda: buffer.__setitem__(3, 1),
        lambda: pk.load(path, out=tensor),
        lambda: pk.load(path, out=buffer),
        lambda: pk.copy_many([tensor], [torch.ones(50)]),
    ]
    for write in writes:
        before = tensor._version
        write()
        assert tensor._version > before


@each_write
def test_a_leaf_is_written_under_no_grad(torch, device, write):
    weight = torch.nn.Parameter(torch.zeros(50, device=device))
    with torch.no_grad():
        write(weight, ONES)
    assert (weight.tolist(), weight.requires_grad) == ([1] * 50, True)
    assert weight._version > 0


@each_write
def test_an_inference_tensor_is_written_only_in_inference_mode(torch, device, write):
    with torch.inference_mode():
        tensor = torch.zeros(50, device=device)
    with pytest.raises(pk.Error, match="inference_mode"):
        write(tensor, ONES)
    assert tensor.tolist() == [0] * 50
    with torch.inference_mode():
        write(tensor, ONES)
    assert tensor.tolist() == [1] * 50


def test_a_tensor_that_has_come_to_require_grad_is_not_written_through_its_buffer(torch, device):
    tensor = torch.zeros(50, device=device)
    buffer = pk.as_buffer(tensor)
    tensor.requires_grad_()
    with pytest.raises(pk.Error, match=r"requires? grad"):
        buffer.fill(1)


def test_torch_is_refused_a_reversed_view_and_takes_its_copy(torch, device):
    buffer = pk.as_buffer(torch.arange(4, device=device))
    with pytest.raises(BufferError, match="negative stride"):
        torch.from_dlpack(buffer[::-1])
    assert torch.from_dlpack(buffer[::-1].__dlpack__(copy=True)).tolist() == [3, 2, 1, 0]
    assert torch.from_dlpack(buffer[::-1][:1]).tolist() == [3]
    assert torch.from_dlpack(buffer[::-1][:0]).tolist() == []


@each_read
def test_a_subclass_with_a_storage_is_an_ordinary_tensor(torch, device, read):
    tensor = torch.zeros(100, device=device).as_subclass(type("Image", (torch.Tensor,), {}))[50:]
    pk.copy(tensor, ONES)
    assert pk.as_buffer(tensor).pointer == tensor.data_ptr()
    assert read(tensor, ONES).tolist() == [1] * 50


def wrapper(torch, device):
    class Wrapper(torch.Tensor):
        __torch_function__ = torch._C._disabled_torch_function_impl

        @classmethod
        def __torch_dispatch__(cls, *arguments):
            raise AssertionError("An operator was run.")

    return torch.Tensor._make_wrapper_subclass(
        Wrapper, (50,), strides=(1,), storage_offset=50, device=device
    )


def fake(torch, device):
    from torch._subclasses import FakeTensorMode

    with FakeTensorMode():
        return torch.empty(100, device=device)[50:]


def resized(nbytes, step=1):
    def make(torch, device):
        whole = torch.ones(50 + 50 * step, device=device)
        view = whole[50::step]
        whole.untyped_storage().resize_(nbytes)
        return view

    return make


def nested(layout):
    return lambda torch, device: torch.nested.nested_tensor(
        [torch.ones(2)] * 50, layout=getattr(torch, layout), device=device
    )


def quantized(torch, _):
    return torch.quantize_per_tensor(torch.ones(50), 0.5, 0, torch.qint8)


UNUSABLE = {
    "wrapper": (wrapper, "Wrapper has no memory.*to_local"),
    "fake": (fake, "FakeTensor has no memory"),
    "zero": (lambda torch, at: torch._efficientzerotensor(100, device=at)[50:], "no memory"),
    "meta": (lambda torch, _: torch.empty(100, device="meta")[50:], "meta device"),
    "uninitialized": (lambda torch, at: torch.nn.UninitializedParameter(device=at), "initialize"),
    "sparse": (lambda torch, at: torch.ones(50, device=at).to_sparse(), "sparse.*to_dense"),
    "nested": (nested("strided"), "nested.*unbind"),
    "jagged": (nested("jagged"), "nested.*unbind"),
    "quantized": (quantized, "quantized.*dequantize"),
    "emptied": (resized(0), "needs 400 bytes.*resized to 0"),
    "shrunk": (resized(399), "needs 400 bytes.*resized to 399"),
    "shrunk and strided": (resized(595, step=2), "needs 596 bytes.*resized to 595"),
}


@pytest.fixture(params=UNUSABLE)
def refuses(request, torch, device):
    """Checks that a function refuses the tensor. That is in no frame for pytest to print."""
    make, mention = UNUSABLE[request.param]

    def check(use):
        with warnings.catch_warnings(action="ignore"):
            held = [make(torch, device)]
        with pytest.raises(pk.Error, match=mention):
            use(held.pop())

    return check


@each_read
def test_a_source_without_its_values_in_memory_is_refused(refuses, read):
    refuses(lambda tensor: read(tensor, ONES))


@each_write
def test_so_is_such_a_destination(refuses, write):
    refuses(lambda tensor: write(tensor, ONES))


def test_so_are_such_rows_and_such_an_argument_of_as_buffer(refuses):
    refuses(lambda tensor: pk.gather(np.empty(50), ONES, tensor))
    refuses(pk.as_buffer)


def test_a_tensor_inside_a_transform_is_refused(torch):
    for transform in (torch.vmap, torch.func.grad):
        with pytest.raises(pk.Error, match="vmap"):
            transform(pk.to_device)(torch.ones(2, 3))


def test_a_view_that_still_fits_a_shrunk_storage_is_copied(torch, device):
    whole = torch.arange(100, dtype=torch.float32, device=device)
    view, nothing = whole[1:10:4], whole[50:50]
    whole.untyped_storage().resize_(40)
    assert pk.to_device(view).to_numpy().tolist() == [1, 5, 9]
    assert pk.to_device(nothing).shape == (0,)


LATER_USES = {
    "source": pk.to_device,
    "destination": lambda buffer: pk.copy(buffer, ONES),
    "fill": lambda buffer: buffer.fill(0),
    "batch": lambda buffer: pk.to_device([buffer]),
    "copy_async": lambda buffer: pk.copy_async(ONES.copy(), buffer),
    "gather": lambda buffer: pk.gather(ONES[:1].copy(), buffer, [0]),
    "dlpack": lambda buffer: buffer.__dlpack__(),
    "pickle": pickle.dumps,
    "struct": lambda buffer: buffer.struct,
}


@pytest.mark.parametrize("use", LATER_USES)
@pytest.mark.parametrize("nbytes", [0, 40, 2**20])
def test_a_buffer_is_refused_once_its_tensors_storage_has_been_resized(torch, device, nbytes, use):
    whole = torch.ones(100, device=device)
    view = pk.as_buffer(whole)[50:]
    whole.untyped_storage().resize_(nbytes)
    with pytest.raises(pk.Error, match=r"resized.*as_buffer again"):
        LATER_USES[use](view)


def test_nor_does_a_file_reach_the_memory_that_the_storage_had(torch, device, tmp_path):
    tensor, path = torch.ones(50, device=device), tmp_path / "ones.npy"
    buffer = pk.as_buffer(tensor)
    pk.save(path, buffer)
    tensor.untyped_storage().resize_(2**20)
    for use in lambda: pk.save(path, buffer), lambda: pk.load(path, out=buffer):
        with pytest.raises(pk.Error, match=r"resized.*as_buffer again"):
            use()


@pytest.mark.parametrize("order", ["C", "F"])
def test_empty_like_takes_a_tensors_shape_dtype_and_place(torch, device, order):
    plain = torch.ones(3, 4, dtype=torch.int16, device=device).T
    for tensor in plain, plain.as_subclass(type("Image", (torch.Tensor,), {})):
        like = pk.empty_like(tensor, order=order)
        assert (like.shape, like.dtype, like.device) == ((4, 3), "i2", tensor.device.index)
        assert like.strides == np.empty((4, 3), "i2", order).strides


def test_a_buffer_keeps_the_storage_that_its_tensor_gives_up(torch, device):
    tensor = torch.ones(2**20, device=device)
    buffer = pk.as_buffer(tensor)
    tensor.data = torch.zeros(1, device=device)
    assert torch.zeros(2**20, device=device).data_ptr() != buffer.pointer
    assert buffer.to_numpy().all()


@each_read
@pytest.mark.parametrize("name", ["complex32", "float4_e2m1fn_x2"])
def test_types_that_numpy_lacks_travel_as_plain_bytes(torch, device, name, read):
    dtype = getattr(torch, name)
    raw = np.arange(64, dtype="u1").reshape(-1, dtype.itemsize)
    tensor = torch.tensor(raw, device=device).view(dtype)[::2]
    model = pk.as_buffer(tensor).to_numpy()
    assert read(tensor, model).tobytes() == raw[::2].tobytes()


@pytest.mark.parametrize("name", ["complex32", "float4_e2m1fn_x2"])
def test_they_go_back_as_their_own_type_and_are_never_cast(torch, name):
    tensor = torch.full((8,), 0x31, dtype=torch.uint8).view(getattr(torch, name))
    back = torch.from_dlpack(pk.as_buffer(tensor))
    assert (back.dtype, back.shape) == (tensor.dtype, tensor.shape)
    assert back.data_ptr() == tensor.data_ptr()
    for dtype in ("f4", "c8", "u1", "?"):
        with pytest.raises(pk.Error, match=f"{name}.*view"):
            pk.to_device(tensor, dtype)


def test_a_conjugate_complex32_is_resolved(torch):
    lazy = torch.tensor([1, 2, 3, -4], dtype=torch.float16).view(torch.complex32).conj()
    assert pk.to_device(lazy).to_numpy().view("f2").tolist() == [1, -2, 3, 4]


@pytest.mark.gpu
def test_a_tensor_need_not_be_on_torchs_current_device(torch, cuda):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    tensor = torch.ones(3, device="cuda:1")
    assert pk.as_buffer(tensor).to_numpy().tolist() == [1] * 3
    assert torch.cuda.current_device() == 0


def test_no_call_imports_torch(run_python):
    source = """
        import collections, sys, pykernels as pk
        pk.to_device(collections.UserDict(x=bytearray(2), y=object()))["x"].fill([1, 2])
        print("torch" in sys.modules)
    """
    assert run_python(source) == "False\n"


def test_a_batch_of_row_views_needs_no_capsule_and_follows_the_same_rules(
    torch, device, monkeypatch
):
    monkeypatch.setattr(torch.Tensor, "__dlpack__", None)
    source, target = torch.rand(50, 7), torch.zeros(7, 50, device=device)
    pk.copy_many(list(target.T), list(source))
    buffer = pk.empty((50, 7), "f4")
    pk.copy_many(list(buffer), list(target.T))
    assert np.array_equal(buffer.to_numpy(), source.numpy())
    with pytest.raises(ValueError, match="overlap"):
        pk.copy_many([target[0], target[0]], [source[:, 0], source[:, 1]])


@each_read
def test_a_plain_source_needs_no_capsule(torch, device, read, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "__dlpack__", None)
    assert read(torch.ones(100, device=device)[::2], ONES).tolist() == [1] * 50


@each_write
def test_nor_does_a_plain_destination(torch, device, write, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "__dlpack__", None)
    tensor = torch.zeros(50, 2, dtype=torch.float16, device=device)
    write(tensor[:, 1], ONES)
    assert tensor.tolist() == [[0, 1]] * 50


@each_write
def test_a_cast_between_tensors_obeys_the_rule(torch, device, write):
    whole = torch.zeros(50, dtype=torch.int32, device=device)
    with pytest.raises(pk.Error, match="forbids a cast from float32 to int32"):
        write(whole, torch.ones(50, device=device))
    assert (whole.tolist(), whole._version) == ([0] * 50, 0)
    with pytest.raises(pk.Error, match="'safe' forbids"):
        pk.copy(whole, torch.ones(50, dtype=torch.int64), casting="safe")
    pk.copy(whole, torch.full((50,), 2.5), casting="unsafe")
    assert whole.tolist() == [2] * 50
