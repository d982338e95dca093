"""Calibration on exact mixtures, where the truth is cheap."""

import warnings
from dataclasses import replace

import diffusers as d
import pytest
import torch

from schedsampler import OptimalScheduler, calibrate
from schedsampler.calibration.use import UncalibratedRunWarning
from schedsampler.sampling.exact import exact_pipeline
from schedsampler.sampling.generate import why_uncalibrated
from schedsampler.sampling.request import FITTING_SEEDS, Request
from schedsampler.sampling.samplers import parse_sampler
from tests.helpers import SD, loop, randn, ready, rmse

NOISE = randn(64, 4, 8, 8, seed=3, dtype=torch.float32)
MODELS = {
    "epsilon": lambda: d.DDIMScheduler(**SD, clip_sample=False),
    "zero snr": lambda: d.DDIMScheduler(
        **SD, clip_sample=False, prediction_type="v_prediction", rescale_betas_zero_snr=True
    ),
    "flow": lambda: d.FlowMatchEulerDiscreteScheduler(shift=3.0),
}


def latent_pipeline(model="epsilon", **options):
    mixture = {"sample_size": 8, "in_channels": 4, "floor": 0.05, "spread": 1.0, "guidance": 3.0}
    return exact_pipeline(MODELS[model](), **(mixture | options))


def sample(pipe, scheduler, steps, noise=NOISE, **options):
    return loop(ready(scheduler, steps), noise, lambda x, t: pipe.unet(x, t).sample, **options)


def images(pipe, scheduler, steps, seed):
    return (sample(pipe, scheduler, steps, randn(400, 3, 8, 8, seed=seed).float()) / 2 + 0.5).clamp(0, 1)


def error(pipe, scheduler, steps, noise=NOISE):
    converged = sample(pipe, parse_sampler("converged", pipe).build(), 50, noise)
    return rmse(sample(pipe, scheduler, steps, noise), converged)


def count_calls(pipe):
    calls = []
    pipe.unet.register_forward_pre_hook(lambda _, inputs: calls.append(len(inputs[0])))
    return calls


@pytest.fixture(scope="module")
def fitted():
    pipe = latent_pipeline()
    return pipe, calibrate(pipe, steps=[5, 10], progress=False)


@pytest.mark.parametrize("model", MODELS)
def test_five_calls_beat_unipc_at_ten_on_fresh_seeds(model):
    pipe = latent_pipeline(model)
    scheduler = calibrate(pipe, steps=5, progress=False)
    assert type(scheduler) is OptimalScheduler
    stock = parse_sampler("unipc:timestep_spacing=linspace", pipe).build()
    # Most of our error comes from the rare image that lands in another mode, so it takes many to measure.
    noise = randn(8192, 4, 8, 8, seed=3, dtype=torch.float32)
    assert error(pipe, scheduler, 5, noise) < error(pipe, stock, 10, noise)


def test_one_gaussian_is_fitted_almost_exactly():
    """With a flat spectrum every mode has the same affine map, which the terms can express."""
    pipe = latent_pipeline(components=1, slope=0.0, guidance=1.0)
    assert error(pipe, calibrate(pipe, steps=3, progress=False), 3) < 0.01


@pytest.mark.parametrize("steps", [5, 10])
def test_default_stays_within_its_budget_in_one_batch(steps):
    pipe = latent_pipeline()
    calls = count_calls(pipe)
    check = calibrate(pipe, steps=steps, progress=False).calibration.checks[steps]
    checking = check.images * (30 + 2 * steps)
    assert checking <= 500
    assert sum(calls) - checking <= 1000
    assert len(calls) == 2 * 30 + 3 * steps


def test_one_reference_serves_every_count():
    pipe = latent_pipeline()
    calls = count_calls(pipe)
    calibrate(pipe, steps=[3, 4, 5], progress=False)
    assert len(calls) == 2 * 30 + 3 * 12


def test_one_image_at_a_time_gives_the_same_scheduler():
    pipe = latent_pipeline()
    whole = calibrate(pipe, steps=4, images=6, progress=False)

    def tight_memory(_, inputs):
        if len(inputs[0]) > 1:
            raise torch.OutOfMemoryError if len(inputs[0]) > 3 else RuntimeError("can't allocate memory")

    hook = pipe.unet.register_forward_pre_hook(tight_memory)
    single = calibrate(pipe, steps=4, images=6, progress=False)
    hook.remove()
    assert rmse(sample(pipe, single, 4), sample(pipe, whole, 4)) < 1e-3


@pytest.mark.parametrize("batch_size", [1, 8, 24])
def test_small_batches_take_no_more_calls_and_the_bar_ends_at_its_total(batch_size, capsys):
    pipe = latent_pipeline()
    calls = count_calls(pipe)
    calibrate(pipe, steps=10, batch_size=batch_size)
    expected = 25 * (30 + 10) + 8 * (30 + 2 * 10)
    assert sum(calls) == expected
    assert f"{expected}/{expected}" in capsys.readouterr().err


def test_autocast_reaches_neither_the_fit_nor_the_step():
    pipe = latent_pipeline()  # its network works in float64, which autocast leaves alone
    plain = sample(pipe, calibrate(pipe, steps=4, images=6, progress=False), 4)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(sample(pipe, calibrate(pipe, steps=4, images=6, progress=False), 4), plain)


def test_calibrated_step_never_reads_from_the_device():
    """A meta tensor has no values, so any read of one raises."""
    scheduler, x = ready(calibrate(latent_pipeline(), 4, progress=False), 4, device="meta"), NOISE.to("meta")
    with warnings.catch_warnings(action="error"):
        assert loop(scheduler, x, lambda x, t: x).is_meta
    assert scheduler.calibration.checks[4].kept


def test_check_uses_seeds_that_were_not_fitted_on_and_is_reported(capsys, monkeypatch):
    seeds = []
    monkeypatch.setattr(
        "schedsampler.calibration.driving.generators_for",
        lambda some: seeds.append(set(some)) or [torch.Generator().manual_seed(seed) for seed in some],
    )
    check = calibrate(latent_pipeline(), steps=5).calibration.checks[5]
    reference, fit, truth, calibrated, uncalibrated = seeds
    assert reference == fit
    assert truth == calibrated == uncalibrated
    assert not fit & truth
    assert min(fit) >= FITTING_SEEDS
    assert check.calibrated < check.uncalibrated
    assert f"{check.calibrated:.3g} calibrated and {check.uncalibrated:.3g} uncalibrated" in capsys.readouterr().err


@pytest.mark.parametrize("weight", [0.5, float("nan")])
def test_a_bad_fit_is_never_returned(monkeypatch, weight):
    monkeypatch.setattr(
        "schedsampler.calibration.fit.cross_validated", lambda grams, _: grams[0, ..., 0, 1:] * 0 + weight
    )
    pipe = latent_pipeline()
    scheduler = calibrate(pipe, steps=5, progress=False)
    assert not scheduler.calibration.checks[5].kept
    assert torch.equal(sample(pipe, scheduler, 5), sample(pipe, OptimalScheduler.from_config(pipe.scheduler.config), 5))


def test_interruption_leaves_the_pipeline_as_it_was():
    pipe = latent_pipeline()
    scheduler, before, calls = pipe.scheduler, (dict(pipe.config), set(vars(pipe))), count_calls(pipe)

    def interrupt(*_):
        if len(calls) == 62:
            raise KeyboardInterrupt

    pipe.unet.register_forward_pre_hook(interrupt)
    state = torch.get_rng_state()
    with pytest.raises(KeyboardInterrupt):
        calibrate(pipe, steps=5)
    assert pipe.scheduler is scheduler
    assert (dict(pipe.config), set(vars(pipe))) == before
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 0}, "steps must be"),
        ({"steps": []}, "at least one step count"),
        ({"steps": [5, 500]}, "from 1 to 50"),
        ({"images": 1}, "images must be"),
        ({"num_inference_steps": 5}, "sets num_inference_steps itself"),
        ({"reference": torch.rand(3, 3, 8, 8)}, "at least 16 images"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        calibrate(latent_pipeline(), **options)


def test_batch_size_and_precision_at_use_change_little(fitted):
    pipe, scheduler = fitted
    together = sample(pipe, scheduler, 5)
    assert rmse(sample(pipe, scheduler, 5, NOISE[:1]), together[:1]) < 1e-4
    assert rmse(sample(pipe, scheduler, 5, NOISE.half()).float(), together) < 0.01


@pytest.mark.parametrize("guidance", [1.5, 5.0])
def test_another_guidance_scale_still_gains(fitted, guidance):
    pipe = latent_pipeline(guidance=guidance)
    assert error(pipe, fitted[1], 5) < error(pipe, OptimalScheduler.from_config(pipe.scheduler.config), 5)


@pytest.mark.parametrize(
    ("steps", "size", "options", "reason"),
    [(7, 8, {}, "7 steps"), (5, 12, {}, "shape"), (5, 8, {"start": 2}, "img2img"), (5, 8, {"eta": 1e-9}, "stochastic")],
)
def test_off_the_calibrated_path_the_ordinary_solver_runs_and_says_so_once(fitted, steps, size, options, reason):
    pipe, scheduler = latent_pipeline(sample_size=size), fitted[1]
    noise = randn(2, 4, size, size).float()
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        results = [sample(pipe, scheduler, steps, noise, **options) for _ in range(2)]
    (warning,) = (w for w in said if w.category is UncalibratedRunWarning)
    assert reason in str(warning.message)
    ordinary = ready(OptimalScheduler.from_config(scheduler.config), sigmas=scheduler.sigmas)
    assert rmse(results[1], loop(ordinary, noise, lambda x, t: pipe.unet(x, t).sample, **options)) < 1e-4


def test_the_reason_for_an_uncalibrated_run_is_known_from_one_call(fitted):
    pipe, calibration = fitted[0], fitted[1].calibration

    def reason(pipe, calibration):
        scheduler = OptimalScheduler.from_config(fitted[1].config)
        scheduler.calibration = calibration
        return why_uncalibrated(pipe, scheduler, 5, Request())

    assert reason(pipe, calibration) is None
    assert "self-check" in reason(pipe, replace(calibration, tables={}))
    calls = count_calls(larger := latent_pipeline(sample_size=12))
    assert "shape (4, 12, 12)" in reason(larger, calibration)
    assert calls == [1]


def test_another_channel_count_is_an_error(fitted):
    with pytest.raises(ValueError, match="for 4 channels, but the sample has 3"):
        loop(ready(fitted[1], 5), randn(1, 3, 8, 8))


@pytest.mark.parametrize(
    ("known", "longer", "other_model"),
    [
        ((16, 21, 2, 2), (16, 13, 2, 2), (48, 21, 2, 2)),
        ((13, 16, 2, 2), (21, 16, 2, 2), (13, 4, 2, 2)),
        ((4, 16, 2, 2), (6, 16, 2, 2), (6, 8, 2, 2)),
        ((256, 64), (16, 64), (256, 128)),
        ((16, 64), (256, 64), (256, 128)),
    ],
)
def test_another_length_is_not_taken_for_another_channel_count(fitted, known, longer, other_model):
    scheduler = OptimalScheduler.from_config(fitted[1].config)
    scheduler.calibration = replace(fitted[1].calibration, shape=known)
    with pytest.warns(UncalibratedRunWarning, match="shape"):
        loop(ready(scheduler, 5), randn(1, *longer))
    with pytest.raises(ValueError, match="channels, but the sample has"):
        loop(ready(scheduler, 5), randn(1, *other_model))


def test_a_model_that_overflows_is_named():
    pipe = latent_pipeline()
    pipe.unet.register_forward_hook(lambda *arguments: type(arguments[2])(arguments[2].sample * float("nan")))
    with pytest.raises(FloatingPointError, match="Half precision"):
        calibrate(pipe, 3, progress=False)


def test_the_reference_of_a_thresholding_model_is_its_exact_solution():
    pipe, corrected = exact_pipeline(d.DDPMScheduler(thresholding=True), sample_size=8), []
    pipe.unet.register_forward_pre_hook(lambda *_: corrected.append(pipe.scheduler.corrects_pixels))
    calibrate(pipe, 3, images=4, progress=False)
    assert corrected == [False] * (2 * 30 + 2 * 3) + [True] * 3  # only the default, in the self-check
