"""A short fine-tune with transformers' Trainer. As a program, it is one rank of FSDP2."""

import copy
import json
import sys
from pathlib import Path

import mortar.torch as mt
import torch
from small_models import small_model, transformers
from torch.distributed.fsdp import FSDPModule, fully_shard


def curves(folder, adapt=lambda model: model, **arguments):
    """The stock model's losses and gradient norms, the patched one's, and what fell back."""
    torch.manual_seed(0)
    stock, ids = small_model("gemma2"), torch.randint(10, 99, (8, 12))
    # Rows have unequal counts of labels, so that accumulation must weigh them.
    rows = [
        {"input_ids": row, "labels": row.masked_fill(torch.arange(12) < place, -100)}
        for place, row in enumerate(ids)
    ]
    patched = copy.deepcopy(stock)
    report, found = mt.patch(patched, save_memory=True), []
    settings = {"max_steps": 8, "learning_rate": 3e-3, "per_device_train_batch_size": 2}
    quiet = {"logging_steps": 1, "save_strategy": "no", "report_to": [], "disable_tqdm": True}
    for model in (stock, patched):
        torch.manual_seed(1)
        options = transformers.TrainingArguments(
            str(folder), use_cpu=True, **settings, **quiet, **copy.deepcopy(arguments)
        )
        trainer = transformers.Trainer(adapt(model), options, train_dataset=rows)
        if isinstance(model, FSDPModule):  # accelerate knows no FSDP on CPUs, and would add DDP
            trainer.accelerator.prepare_model = lambda model, **options: model
        trainer.train()
        steps = trainer.state.log_history[:-1]
        found.append([each[key] for key in ("loss", "grad_norm") for each in steps])
    return *found, report.fallbacks, patched(**{k: v[None] for k, v in rows[0].items()}).logits


def sharded(model):
    for each in [*model.model.layers, model]:
        fully_shard(each)
    return model


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    results = curves(folder, sharded, gradient_accumulation_steps=2)
    (folder / f"{torch.distributed.get_rank()}.json").write_text(json.dumps(results))
