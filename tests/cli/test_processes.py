"""Real processes: two against one, and one that is killed."""

import json
import math
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from schedsampler import OptimalScheduler
from tests.cli import two_processes


def images(folder):
    return np.stack([np.asarray(Image.open(path)) for path in sorted(Path(folder).glob("0*.png"))]).astype(int)


def load(path):
    return json.loads(Path(path).read_text())


def test_two_processes_with_uneven_shards_equal_one(monkeypatch):
    np.save("real.npy", np.random.default_rng(0).integers(256, size=(2, 16, 16, 3), dtype=np.uint8))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    launch = ["-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", "2", "--main_process_port", port]
    subprocess.run([sys.executable, *launch, two_processes.__file__, "two"], check=True, timeout=300)
    two_processes.run_commands("one", batch=7)

    assert len(images("two/images")) == 7
    assert np.abs(images("two/images") - images("one/images")).max() <= 1
    assert np.array_equal(images("two/one"), images("one/one"))
    for name, estimate in load("one/result.json")["estimates"].items():
        assert load("two/result.json")["estimates"][name] == pytest.approx(estimate, rel=1e-3)
    one, two = (
        {r["sampler"]: r["errors"]["rmse"] for r in load(f"{n}/study/comparison.json")["runs"]} for n in ("one", "two")
    )
    assert all(two[name] == pytest.approx(one[name], rel=0.02) for name in one)
    grids = [OptimalScheduler.from_pretrained(f"{out}/fit").calibration.tables[3].told for out in ("one", "two")]
    assert torch.allclose(*grids)
    # The mean of 0 to 8 is 4, and the unbiased square takes off its variance, 7.5 / 9.
    assert [load(f"metric-{rank}.json") for rank in (0, 1)] == pytest.approx([math.sqrt(16 - 7.5 / 9)] * 2)


def test_a_killed_run_resumes(cli):
    arguments = ["sample", "exact", "-n", "40", "-k", "150", "--batch-size", "2", "-o"]
    with subprocess.Popen([sys.executable, "-m", "schedsampler", *arguments, "killed"]) as process:
        while process.poll() is None and not Path("killed/000004.png").exists():
            time.sleep(0.005)
        process.kill()
    kept = {path: path.stat().st_mtime_ns for path in Path("killed").glob("0*.png")}
    assert 4 < len(kept) < 40
    cli(*arguments, "killed")
    cli(*arguments, "whole")
    assert np.abs(images("killed") - images("whole")).max() <= 1
    assert kept == {path: path.stat().st_mtime_ns for path in kept}
