"""What only a CUDA device can show. These tests are skipped without one."""

import copy
import json
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch

from schedsampler import OptimalScheduler, SmoothFunctionalError, calibrate, evaluate
from schedsampler.sampling.exact import exact_pipeline
from tests import tiny
from tests.adapter.test_pipelines import DIFFUSION, FLOW, swap
from tests.conftest import ROOT
from tests.helpers import loop, lopsided, randn, ready, rmse

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
    pytest.mark.filterwarnings("error::schedsampler.calibration.use.UncalibratedRunWarning"),
]

X = randn(2, 3, 16, 16, dtype=torch.float32)
SCHEDULERS = {
    "default": OptimalScheduler,
    "pixels": lambda: OptimalScheduler(clip_sample=True),
    "stochastic": lambda: OptimalScheduler(stochasticity=1.0),
    "thresholding": lambda: OptimalScheduler(thresholding=True, sample_max_value=2.0),
    "flow": lambda: OptimalScheduler(prediction_type="flow_prediction"),
    "calibrated": lambda: calibrate(exact_pipeline(), 5, progress=False),
}


@pytest.fixture
def without_tf32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@contextmanager
def never_waiting():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def on_gpu(pipe, arguments, dtype=torch.float32):
    def moved(value):
        if not isinstance(value, torch.Tensor):
            return value
        return value.to("cuda", dtype if value.is_floating_point() else None)

    return pipe.to("cuda", dtype), {key: moved(value) for key, value in arguments.items()}


@pytest.mark.parametrize("name", SCHEDULERS)
def test_steps_equal_the_cpus(name):
    scheduler = SCHEDULERS[name]()
    here, there = (
        loop(ready(scheduler, 5, device=device), X.to(device), generator=torch.Generator().manual_seed(0))
        for device in ("cpu", "cuda")
    )
    assert there.is_cuda
    assert rmse(there.cpu(), here) < 1e-4 * here.std()


@pytest.mark.parametrize("name", SCHEDULERS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_steps_never_wait_for_the_device(name, dtype):
    scheduler, x = SCHEDULERS[name](), X.to("cuda", dtype)
    first = loop(ready(scheduler, 5, device="cuda"), x, generator=torch.Generator("cuda").manual_seed(0))
    scheduler, generator = ready(scheduler, 5, device="cuda"), torch.Generator("cuda").manual_seed(0)
    with never_waiting():
        again = loop(scheduler, x, generator=generator)
    assert again.dtype == dtype
    assert torch.equal(again, first)


@pytest.mark.parametrize("name", SCHEDULERS)
def test_autocast_does_not_reach_the_step(name):
    scheduler, x = SCHEDULERS[name](), X.to("cuda")
    plain = loop(ready(scheduler, 5, device="cuda"), x, generator=torch.Generator().manual_seed(0))
    with torch.autocast("cuda", torch.bfloat16):
        cast = loop(ready(scheduler, 5, device="cuda"), x, generator=torch.Generator().manual_seed(0))
    assert torch.equal(cast, plain)


def test_guided_steps_equal_the_cpus():
    scheduler = OptimalScheduler.from_pretrained(ROOT / "tests/stored/3/calibration")
    here, there = (
        loop(ready(scheduler, 8, device=device), X[..., :8, :8].to(device), lopsided) for device in ("cpu", "cuda")
    )
    assert rmse(there.cpu(), here) < 1e-4 * here.std()


@pytest.mark.usefixtures("without_tf32")
@pytest.mark.parametrize("name", DIFFUSION + FLOW)
def test_pipelines_give_the_cpus_result(name):
    pipe, arguments = getattr(tiny, name)()
    here = tiny.call(swap(pipe), arguments)
    assert rmse(tiny.call(*on_gpu(pipe, arguments)).cpu(), here) < 2e-3 * here.std()


@pytest.mark.parametrize("name", ["sd", "sdxl", "dit", "sd3", "flux", "wan"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_calibration_gains_in_every_precision(name, dtype):
    pipe, arguments = on_gpu(*getattr(tiny, name)(), dtype)
    tiny.call(pipe, arguments, 2)
    pipe.scheduler = calibrate(pipe, 3, images=4, progress=False, **arguments)
    assert pipe.scheduler.calibration.checks[3].kept
    assert tiny.call(pipe, arguments, 3).isfinite().all()


@pytest.mark.usefixtures("without_tf32")
@pytest.mark.parametrize("place", ["enable_model_cpu_offload", "to"])
def test_calibration_is_the_cpus_wherever_the_weights_wait(place):
    pipe, arguments = tiny.warmed("sd_with_text")
    other = copy.deepcopy(pipe)
    getattr(other, place)(device="cuda")
    results = []
    for source, batch_size in ((pipe, None), (other, 2)):
        scheduler = calibrate(source, 3, images=4, batch_size=batch_size, progress=False, **arguments)
        scheduler.save_pretrained("fit")
        pipe.scheduler = OptimalScheduler.from_pretrained("fit")
        results.append(tiny.call(pipe, arguments, 3))
    assert rmse(*results) < 2e-3 * results[0].std()


def test_calibration_halves_a_batch_that_really_does_not_fit():
    pipe, sizes = exact_pipeline().to("cuda"), []
    whole = calibrate(pipe, 4, images=6, progress=False)

    def hungry(_, inputs):
        if len(inputs[0]) > 1:
            torch.empty(2 * torch.cuda.mem_get_info()[1], dtype=torch.uint8, device="cuda")
        sizes.append(len(inputs[0]))

    pipe.unet.register_forward_pre_hook(hungry)
    single = calibrate(pipe, 4, images=6, progress=False)
    assert set(sizes) == {1}
    assert single.calibration.checks[4].calibrated == pytest.approx(whole.calibration.checks[4].calibrated, rel=0.02)


def test_calibration_with_real_images():
    real = np.random.default_rng(0).integers(96, 160, size=(32, 16, 16, 3), dtype=np.uint8)
    options = {"reference": real, "functionals": ["spectrum"], "images": 8, "progress": False}
    here, there = (calibrate(exact_pipeline().to(device), 3, **options).calibration for device in ("cpu", "cuda"))
    assert there.checks[3].calibrated == pytest.approx(here.checks[3].calibrated, rel=0.05)


@pytest.mark.parametrize("name", ["moments", "spectrum", "fourier"])
def test_errors_equal_the_cpus(name):
    first, second = randn(2, 24, 3, 16, 16, dtype=torch.float32).sigmoid() ** torch.tensor([1, 2]).view(2, 1, 1, 1, 1)
    here = evaluate(first, second, [name], device="cpu", cache=False)[name]
    there = evaluate(first.to("cuda"), second.to("cuda"), [name], cache=False)[name]
    assert tuple(vars(there).values()) == pytest.approx(tuple(vars(here).values()), rel=1e-3)
    metric = SmoothFunctionalError([name]).to("cuda")
    with torch.autocast("cuda"):
        metric.update(first.to("cuda"), real=False)
        metric.update(second.to("cuda"), real=True)
        assert float(metric.compute()[name]) == pytest.approx(here.error, rel=1e-3)


def test_commands_run_a_saved_pipeline_in_half_precision(cli):
    tiny.ddpm(sample_size=16)[0].save_pretrained("model")
    cli("compare", "model", "--half", "-n", 8, "-k", 4, "-f", "spectrum", "-o", "study")
    runs = json.loads(Path("study/comparison.json").read_text())["runs"]
    errors = {run["sampler"]: run["errors"]["rmse"]["error"] for run in runs if run["calls"] == 4}
    assert 0 < errors["calibrated"] <= errors["optimal"]  # on random weights the self-check may keep the default
