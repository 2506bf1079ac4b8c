"""Libraries that read torch's memory statistics, for the checks of both routes."""

import logging
import tempfile

import torch

logging.disable()  # the checks' process must end with nothing on stderr


def load_a_pretrained_model():
    import transformers

    transformers.logging.disable_progress_bar()
    config = transformers.GPT2Config(vocab_size=999, n_embd=64, n_layer=2, n_head=2)
    saved = transformers.GPT2LMHeadModel(config)
    with tempfile.TemporaryDirectory() as folder:
        saved.save_pretrained(folder)
        loaded = transformers.GPT2LMHeadModel.from_pretrained(folder, device_map="cuda")
    assert torch.equal(loaded.lm_head.weight.cpu(), saved.lm_head.weight)
    return loaded.lm_head.weight


def train_with_lightnings_monitor():
    from lightning.pytorch import Trainer, callbacks, loggers
    from lightning.pytorch.demos.boring_classes import BoringModel

    class Logger(loggers.logger.DummyLogger):
        def log_metrics(self, metrics, step=None):
            logged.update(metrics)

    logged = {}
    quiet = dict.fromkeys(["enable_progress_bar", "enable_checkpointing"], False)
    options = {"accelerator": "gpu", "devices": 1, "max_steps": 2, "log_every_n_steps": 1, **quiet}
    Trainer(callbacks=[callbacks.DeviceStatsMonitor()], logger=Logger(), **options).fit(
        BoringModel()
    )
    assert max(v for k, v in logged.items() if k.endswith("allocated_bytes.all.current")) > 0
