"""pkt.to gives what Tensor.to and Module.to give."""

import copy
import dataclasses
from collections import OrderedDict, UserDict, deque, namedtuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tensors import DEVICE, HAS_GPU, Graph, assert_alike, noise, pkt, torch

import pykernels as pk

nn = torch.nn
NAMES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 float8_e5m2"
DTYPES = [getattr(torch, name) for name in NAMES.split()]
FLOATS = [None, torch.float16, torch.bfloat16, torch.float32, torch.float64]
Pair = namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True)
class Sample:
    image: object
    name: str


@st.composite
def tensors(draw):
    shape = draw(st.lists(st.integers(0, 6), max_size=4))
    tensor = noise(shape, draw(st.sampled_from(DTYPES)), draw(st.integers(0, 99)))
    tensor = tensor.permute(draw(st.permutations(range(len(shape)))))
    steps = (slice(draw(st.integers(0, 1)), None, draw(st.integers(1, 2))) for _ in shape)
    change = draw(st.sampled_from(["none", "none", "slice", "expand", "conj"]))
    if change == "slice":
        return tensor[tuple(steps)]
    if change == "expand":
        return tensor.expand(3, *tensor.shape)
    return tensor.conj() if change == "conj" else tensor


def reference(tensor, device, dtype, engine):
    """On the host, the engine copies where torch would return the tensor itself."""
    return tensor.to(device, dtype, copy=bool(engine))


@pytest.mark.filterwarnings("ignore:Casting complex")
@settings(max_examples=300)
@given(tensors(), st.sampled_from(FLOATS))
def test_a_tensor_goes_up_and_comes_back_as_with_torch(engine, tensor, dtype):
    for source, device in (tensor, DEVICE), (tensor.to(DEVICE), "cpu"):
        engine.clear()
        assert_alike(pkt.to(source, device, dtype), reference(source, device, dtype, engine))


@pytest.mark.parametrize("source", DTYPES[:10], ids=str)
@pytest.mark.parametrize("target", FLOATS[1:], ids=str)
def test_every_cast_rounds_as_torchs_does(engine, source, target):
    tensor = noise([1 << 17], source)
    if source == torch.float64:  # just above ties of the 16-bit types, where two roundings differ
        tensor[:2] = torch.tensor([1 + 2**-11 + 2**-40, 1 + 2**-8 + 2**-40], dtype=source)
    assert_alike(pkt.to(tensor, DEVICE, target), tensor.to(DEVICE, target))


@given(st.lists(tensors(), max_size=6), st.sampled_from(FLOATS))
def test_a_batch_is_each_of_its_tensors_and_only_floats_are_cast(engine, batch, dtype):
    for ours, tensor in zip(pkt.to(batch, DEVICE, dtype), batch, strict=True):
        wanted = dtype if tensor.is_floating_point() else None
        assert_alike(ours, tensor.to(DEVICE, wanted, copy=ours is not tensor))


def test_containers_keep_their_kinds_and_cross_in_one_batch(engine):
    a, b, c, d = (torch.full((3,), float(i)) for i in range(4))
    array = np.ones(3)
    batch = OrderedDict(x=Pair(a, 7), y=[Sample(b, "n"), UserDict(z=c)], w=deque([d]), v=array)
    moved = pkt.to(batch, DEVICE)
    kinds = moved, moved["x"], *moved["y"], moved["w"]
    assert list(map(type, kinds)) == [OrderedDict, Pair, Sample, UserDict, deque]
    leaves = moved["x"].first, moved["y"][0].image, moved["y"][1]["z"], moved["w"][0]
    assert [(leaf.device, leaf[0].item()) for leaf in leaves] == [(DEVICE, i) for i in range(4)]
    assert (moved["x"].second, moved["y"][0].name, moved["v"] is array, engine) == (
        7,
        "n",
        True,
        [4],
    )


def test_tied_tensors_stay_tied_and_other_views_do_not(engine):
    weight = torch.rand(4, 4)
    same, alias, half, turned = weight, weight.detach(), weight[:2], weight.T
    moved = pkt.to([weight, same, alias, half, turned], DEVICE)
    assert moved[0] is moved[1] is not moved[2]
    assert [tensor.data_ptr() == moved[0].data_ptr() for tensor in moved[2:]] == [
        True,
        False,
        False,
    ]
    assert engine == [3]
    assert torch.equal(moved[4].cpu(), turned)


def test_a_packed_sequence_keeps_its_sizes_on_the_host(engine):
    packed = nn.utils.rnn.pack_sequence([torch.rand(3, 2), torch.rand(2, 2)])
    (moved,) = pkt.to([packed], DEVICE, torch.float16)
    assert (moved.data.device, moved.data.dtype) == (DEVICE, torch.float16)
    assert moved.batch_sizes.device.type == "cpu"


class Tagged(torch.Tensor):
    pass


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.eye(4).to_sparse(),
        lambda: torch.rand(4).as_subclass(Tagged),
        lambda: torch.rand(4, requires_grad=True),
        lambda: torch.tensor([1 + 2j, 3 - 4j]).conj().imag,
    ],
)
def test_what_we_cannot_describe_goes_to_torch(engine, make):
    tensor = make()
    theirs = tensor.to(DEVICE)
    for ours in pkt.to(tensor, DEVICE), pkt.to([tensor], DEVICE)[0]:
        assert (type(ours), ours.layout, ours.device) == (type(theirs), theirs.layout, DEVICE)
        assert torch.equal(ours.to_dense(), theirs.to_dense())
    assert engine == []


def test_gradients_flow_back_through_it(engine):
    tensor = torch.ones(3, requires_grad=True)
    (pkt.to({"x": tensor}, DEVICE)["x"] * 2).sum().backward()
    assert tensor.grad.tolist() == [2, 2, 2]


def test_it_is_seen_by_forward_differentiation_and_by_a_trace(engine):
    from torch.fx.experimental.proxy_tensor import make_fx

    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(torch.ones(2), torch.full((2,), 5.0))
        assert torch.autograd.forward_ad.unpack_dual(pkt.to(dual, DEVICE)).tangent.tolist() == [
            5,
            5,
        ]
    traced = make_fx(lambda x: pkt.to(x, DEVICE) + 1)(torch.zeros(2))
    assert (traced(torch.ones(2)).tolist(), engine) == ([2, 2], [])


@pytest.mark.backend("cpu")
def test_a_batch_moves_inside_a_compiled_function():
    move = torch.compile(lambda batch: pkt.to(batch, "cpu", torch.float16), backend="eager")
    moved = move({"x": torch.ones(2), "more": [torch.arange(2), Graph(torch.ones(2), None)]})
    leaves = moved["x"], moved["more"][0], moved["more"][1].x
    assert [leaf.dtype for leaf in leaves] == [torch.float16, torch.int64, torch.float16]


def test_meta_is_torchs_business(engine):
    assert pkt.to([torch.rand(3)], "meta")[0].is_meta
    with pytest.raises(NotImplementedError, match="to_empty"):
        pkt.to(nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2, device="meta")), DEVICE)


def make_module():
    module = nn.Module()
    module.embed, module.head = nn.Embedding(9, 4), nn.Linear(4, 9)
    module.head.weight = module.embed.weight
    module.conv = nn.Conv2d(3, 4, 2).to(memory_format=torch.channels_last)
    module.norm, module.rnn = nn.BatchNorm1d(4), nn.LSTM(4, 4)
    module.conv.bias.requires_grad_(False)
    module.register_buffer("sparse", torch.eye(2).to_sparse(), persistent=False)
    module.head(module.embed(torch.tensor([1, 2]))).sum().backward()
    return module


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_module_goes_up_and_comes_back_as_with_torch(engine, dtype):
    torch.manual_seed(0)
    ours = make_module()
    torch.manual_seed(0)
    theirs = make_module()
    before = list(ours.parameters())
    for device in DEVICE, "cpu":
        engine.clear()
        assert pkt.to(ours, device, dtype) is ours
        theirs.to(device, dtype)
        assert len(engine) == 1
        assert all(a is b for a, b in zip(before, ours.parameters(), strict=True))
        assert ours.head.weight is ours.embed.weight
        assert (ours.sparse.device, ours.sparse.dtype) == (
            theirs.sparse.device,
            theirs.sparse.dtype,
        )
        for a, b in zip(
            *(m.state_dict(keep_vars=True).values() for m in (ours, theirs)), strict=True
        ):
            assert_alike(a, b)
        assert_alike(ours.embed.weight.grad, theirs.embed.weight.grad)


def test_a_modules_own_to_takes_note(engine):
    class Noting(nn.Linear):
        def to(self, device):
            self.noted = device
            return super().to(device)

    assert pkt.to(Noting(2, 2), DEVICE).noted == DEVICE


class KeepsRatesInTo(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)
        self.register_buffer("rates", 1e4 ** -torch.linspace(0, 1, 32))

    def to(self, *args, **options):
        exact = self.rates.clone()
        super().to(*args, **options)
        self.rates = exact.to(self.rates.device)
        return self


class KeepsRatesInApply(KeepsRatesInTo):
    to = nn.Module.to

    def _apply(self, fn):
        exact = self.rates
        super()._apply(fn)
        self.rates = exact.to(self.rates.device)
        return self


class ChoosesItsDtype(KeepsRatesInTo):
    def to(self, device, dtype):
        return nn.Module.to(self, device, torch.float64)


class MovesOnlyItsHead(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(9, 4), nn.Linear(4, 4)

    def to(self, *args, **options):
        self.head.to(*args, **options)
        return self


class ChoosesItsLayout(nn.Conv2d):
    def to(self, *args, **options):
        return super().to(*args, **options, memory_format=torch.channels_last)


OVERRIDES = {
    "to": (KeepsRatesInTo, [3]),
    "_apply": (KeepsRatesInApply, [1, 1, 1]),
    "a part's _apply": (lambda: nn.Sequential(nn.Linear(4, 4), KeepsRatesInApply()), [2, 1, 1, 1]),
    "dtype": (ChoosesItsDtype, [3]),
    "one part": (MovesOnlyItsHead, [2]),
    "layout": (lambda: ChoosesItsLayout(2, 2, 2), []),
}


@pytest.mark.parametrize("name", OVERRIDES)
def test_a_modules_overrides_decide_what_is_moved_and_cast(engine, name):
    make, batches = OVERRIDES[name]
    ours = make()
    theirs = copy.deepcopy(ours).to(DEVICE, torch.bfloat16)
    assert pkt.to(ours, DEVICE, torch.bfloat16) is ours
    for a, b in zip(ours.state_dict().values(), theirs.state_dict().values(), strict=True):
        assert_alike(a, b)
    assert engine == batches
    assert [vars(m).keys() for m in ours.modules()] == [vars(m).keys() for m in theirs.modules()]


def test_a_cast_that_the_module_refuses_has_not_happened(engine):
    class Refusing(nn.Linear):
        def to(self, *args, **options):
            raise ValueError("no cast")

    module = Refusing(2, 2)
    with pytest.raises(ValueError, match="no cast"):
        pkt.to(module, DEVICE, torch.float16)
    assert (module.weight.dtype, module.weight.device.type, engine) == (torch.float32, "cpu", [])
    assert "_apply" not in vars(module)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    "make", [lambda: nn.LazyLinear(2), lambda: torch.jit.script(nn.Linear(2, 2))]
)
def test_lazy_and_scripted_modules_move(engine, make):
    weight = pkt.to(make(), DEVICE, torch.float64).weight
    assert (weight.device, weight.dtype) == (DEVICE, torch.float64)


class Padded(namedtuple("Padded", "x sizes")):
    def to(self, *args, **options):
        return Padded(self.x.to(*args, **options), self.sizes)


@dataclasses.dataclass
class MovedInPlace:
    x: object
    sizes: object

    def to(self, device):
        self.x = self.x.to(device, copy=True)


@pytest.mark.parametrize("kind", [Graph, Padded, MovedInPlace])
@pytest.mark.parametrize("nest", [lambda x: x, lambda x: {"graph": x}])
def test_an_object_with_its_own_to_is_moved_by_it(engine, kind, nest):
    x, sizes = torch.rand(3), torch.ones(2)
    moved = pkt.to(nest(kind(x, sizes)), DEVICE, torch.float16, non_blocking=HAS_GPU)
    moved = moved["graph"] if isinstance(moved, dict) else moved
    assert_alike(moved.x, x.to(DEVICE, torch.float16))
    assert (type(moved), moved.sizes is sizes) == (kind, True)
    assert engine == ([] if kind is MovedInPlace else [1])


def test_a_containers_own_to_may_call_ours(engine):
    class Delegating(UserDict):
        def to(self, device):
            return pkt.to(self, device)

    assert pkt.to([Delegating(x=torch.ones(2))], "meta")[0]["x"].is_meta


def test_an_object_whose_tensors_would_be_left_behind_is_refused():
    class Opaque:
        def __init__(self):
            self.images = [torch.ones(2)]

    batch = {"other": Opaque()}
    assert pkt.to(batch, "cpu") == batch
    with pytest.raises(pk.Error, match="Opaque has tensors in `images`"):
        pkt.to(batch, "meta")


def test_a_state_dict_loads_back(engine):
    module = nn.BatchNorm1d(4)
    state = pkt.to(copy.deepcopy(module).to(DEVICE).state_dict(), "cpu")
    assert state._metadata == module.state_dict()._metadata
    assert not module.load_state_dict(state).missing_keys


def test_an_integer_dtype_is_refused_for_a_batch_and_a_module(engine):
    with pytest.raises(pk.Error, match="floating"):
        pkt.to([torch.rand(2)], DEVICE, torch.int32)
    with pytest.raises(TypeError, match="floating"):
        pkt.to(nn.Linear(2, 2), DEVICE, torch.int32)


def test_nothing_to_change_gives_the_tensor_itself():
    tensor = torch.rand(1 << 20, device=DEVICE)
    assert pkt.to(tensor, DEVICE) is pkt.to([tensor], DEVICE)[0] is tensor


@pytest.mark.skipif(not HAS_GPU, reason="needs torch on a GPU")
@pytest.mark.parametrize("device", [0, "cuda", "cuda:0"])
def test_it_works_in_the_current_stream(engine, device):
    host = torch.rand(1 << 20)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        torch.empty(1 << 20, device=device).fill_(7)  # the upload gets this memory next
        moved = pkt.to(host, device)
        torch.cuda._sleep(50_000_000)
        assert torch.equal(pkt.to(moved.add_(1), "cpu"), host + 1)
    assert engine == [1, 1]


def test_bfloat16_and_float8_need_no_ml_dtypes(run_python):
    source = """
        import sys
        sys.modules["ml_dtypes"] = None
        import torch, pykernels.torch as pkt
        from pykernels.torch import _moves
        _moves.crosses = lambda *_: True
        device = "cuda" if torch.cuda.is_available() and _moves.backend() == "cuda" else "cpu"
        for dtype in torch.bfloat16, torch.float8_e4m3fn:
            tensor = torch.rand(1 << 21).to(dtype)
            moved = pkt.to(tensor, device)
            print(moved is not tensor and torch.equal(moved.cpu().float(), tensor.float()))
    """
    assert run_python(source) == "True\nTrue\n"
