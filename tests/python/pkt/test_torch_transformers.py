"""Our stand-ins on transformers' models, batches and Trainer, against the calls they replace."""

import copy

import pytest
from tensors import DEVICE, HAS_GPU, assert_alike, pkt, torch
from toolchains import require_package

pytestmark = pytest.mark.backend("cpu", "cuda")


@pytest.fixture(scope="module")
def transformers():
    require_package("transformers")
    require_package("accelerate")
    import transformers

    return transformers


@pytest.fixture
def make_model(transformers):
    sizes = {"vocab_size": 32, "hidden_size": 8, "intermediate_size": 8}
    counts = {"num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlamaConfig(**sizes, **counts, tie_word_embeddings=True)
    return lambda: transformers.LlamaForCausalLM(config)


def assert_same_weights(ours, theirs):
    assert ours.lm_head.weight is ours.model.embed_tokens.weight
    for a, b in zip(*([*m.parameters(), *m.buffers()] for m in (ours, theirs)), strict=True):
        assert_alike(a, b)


def test_a_model_moves_in_one_batch_as_with_its_own_to(engine, make_model):
    ours = make_model()
    theirs = copy.deepcopy(ours).to(DEVICE, torch.bfloat16)
    assert_same_weights(pkt.to(ours, DEVICE, torch.bfloat16), theirs)
    assert len(engine) == 1


def test_a_quantized_model_refuses_a_cast_before_it_happens(engine, make_model):
    model = make_model()
    model.quantization_method = "gptq"
    with pytest.raises(ValueError, match="cannot cast"):
        pkt.to(model, DEVICE, torch.float16)
    assert (model.dtype, model.device.type) == (torch.float32, "cpu")


@pytest.mark.parametrize("kind", ["BatchEncoding", "BatchFeature"])
def test_a_processors_output_crosses_in_one_batch(engine, transformers, kind):
    batch = getattr(transformers, kind)({"ids": torch.arange(3), "pixels": torch.rand(3)})
    (ours,) = pkt.prefetch([batch], DEVICE)
    theirs = copy.deepcopy(batch).to(DEVICE)
    assert (type(ours), list(ours), engine) == (type(theirs), list(theirs), [2])
    for name in theirs:
        assert_alike(ours[name], theirs[name])


def test_what_save_pretrained_writes_loads_in_place(make_model, tmp_path):
    trained = make_model()
    trained.save_pretrained(tmp_path, max_shard_size=1500)
    assert_same_weights(pkt.load(tmp_path, out=make_model().to(DEVICE)), trained.to(DEVICE))


def test_what_we_save_loads_in_transformers_and_in_accelerate(make_model, tmp_path):
    from accelerate.utils import load_checkpoint_in_model, load_state_dict

    trained = make_model()
    trained.config.save_pretrained(tmp_path)
    pkt.save(trained, tmp_path / "model.safetensors", metadata={"step": "3"})
    assert_same_weights(type(trained).from_pretrained(tmp_path, use_kernels=False), trained)
    state = load_state_dict(str(tmp_path / "model.safetensors"))
    assert torch.equal(state["model.embed_tokens.weight"], trained.lm_head.weight)
    load_checkpoint_in_model(fresh := make_model(), str(tmp_path / "model.safetensors"))
    assert_same_weights(fresh, trained)


def test_the_trainer_trains_and_resumes_as_without_prefetch(
    engine, transformers, make_model, tmp_path
):
    samples = [dict.fromkeys(["input_ids", "labels"], torch.full((4,), i)) for i in range(14)]

    def train(wrap, resume=None):
        seen = []

        class Trainer(transformers.Trainer):
            def get_train_dataloader(self):
                return wrap(super().get_train_dataloader())

            def compute_loss(self, model, inputs, **options):
                seen.append((self.state.global_step, inputs["labels"][:, 0].tolist()))
                return super().compute_loss(model, inputs, **options)

        arguments = transformers.TrainingArguments(
            str(tmp_path),
            num_train_epochs=2,
            per_device_train_batch_size=2,
            gradient_accumulation_steps=2,
            save_steps=2,
            use_cpu=not HAS_GPU,
            dataloader_pin_memory=False,
            disable_tqdm=True,
            report_to=[],
        )
        Trainer(make_model(), arguments, train_dataset=samples).train(resume)
        return seen

    plain = train(lambda loader: loader)
    assert train(pkt.prefetch) == plain
    resumed = train(pkt.prefetch, str(tmp_path / "checkpoint-2"))
    assert resumed == [(step, batch) for step, batch in plain if step >= 2]


def test_a_model_whose_weights_are_offloaded_is_refused(tmp_path, make_model):
    import accelerate

    pkt.save(make_model(), tmp_path / "model.safetensors")
    with pytest.raises(BufferError, match="meta device"):
        pkt.load(tmp_path, out=accelerate.cpu_offload(make_model(), DEVICE))


def test_from_pretrained_reads_a_sharded_save_over_its_own(tmp_path, make_model):
    make_model().save_pretrained(tmp_path)
    for _ in range(2):  # the second time, the usual names are taken
        pkt.save(model := make_model(), tmp_path, max_shard_size=1000)
        assert_same_weights(type(model).from_pretrained(tmp_path), model)
