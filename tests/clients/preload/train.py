"""train.py FOLDER: the Trainer of transformers, with loader workers, a checkpoint and a resume.

It prints a hash of the weights. Under torchrun the ranks share the first GPU.
"""

import hashlib
import os
import sys

import torch
import transformers

os.environ["LOCAL_RANK"] = "0" if "RANK" in os.environ else "-1"
transformers.enable_full_determinism(0)
texts = torch.randint(8192, (64, 64))
config = transformers.GPT2Config(vocab_size=8192, n_embd=512, n_layer=2, n_head=8)

for steps in 3, 6:
    arguments = transformers.TrainingArguments(
        sys.argv[1],
        max_steps=steps,
        save_steps=3,
        dataloader_num_workers=2,
        dataloader_pin_memory=False,
        ddp_backend="gloo" if "RANK" in os.environ else None,
        report_to=[],
    )
    model = transformers.GPT2LMHeadModel(config)
    dataset = [{"input_ids": text, "labels": text} for text in texts]
    transformers.Trainer(model, arguments, train_dataset=dataset).train(steps > 3 or None)

weights = torch.cat([weight.detach().flatten() for weight in model.parameters()]).cpu()
if arguments.process_index == 0:
    print(hashlib.sha256(weights.numpy().tobytes()).hexdigest())
