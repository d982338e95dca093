"""What each of two launched processes does in test_processes.py."""

import sys
from pathlib import Path

import torch
from accelerate import Accelerator

from schedsampler import SmoothFunctionalError
from schedsampler.cli import app
from schedsampler.files import write_json

COMMANDS = [
    "sample exact -n 7 -k 4 -s optimal:stochasticity=1 --batch-size {batch} -o {out}/images",
    "sample exact -n 1 -o {out}/one",
    "evaluate {out}/images real.npy --batch-size {batch} --no-cache --json {out}/result.json",
    "compare exact -n 7 -k 4 --batch-size {batch} -o {out}/study",
    "calibrate exact -k 3 --images 5 -o {out}/fit",
]


def run_commands(out, batch):
    for command in COMMANDS:
        app(command.format(out=out, batch=batch).split(), standalone_mode=False)


def log_metric():
    """Nine values, in batches of five: Accelerate pads the last batch, and only one process sees the reference."""
    accelerator = Accelerator(cpu=True)
    metric = SmoothFunctionalError({"value": lambda x: x})
    for ids in accelerator.prepare(torch.utils.data.DataLoader(range(9), batch_size=5)):
        metric.update(ids[:, None].float(), real=False, ids=ids)
    if accelerator.is_main_process:
        metric.update(torch.zeros(2, 1), real=True)
    write_json(Path(f"metric-{accelerator.process_index}.json"), float(metric.compute()["value"]))
    accelerator.wait_for_everyone()


if __name__ == "__main__":
    run_commands(sys.argv[1], batch=3)
    log_metric()
