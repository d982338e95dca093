"""Files that a released version wrote. Never regenerate them: every later version has to open them as they are."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from diffusers import DDPMScheduler
from PIL import Image

from schedsampler import OptimalScheduler
from schedsampler.sampling.exact import exact_pipeline
from schedsampler.sampling.runs import sample
from schedsampler.sampling.samplers import parse_sampler
from tests.conftest import ROOT
from tests.helpers import loop, lopsided, ready

STORED = ROOT / "tests" / "stored" / "1"


@pytest.mark.parametrize("version", ["1", "2"])
@pytest.mark.parametrize("steps", [3, 8])
def test_calibration_gives_the_samples_that_it_gave(version, steps):
    folder = STORED.with_name(version)
    scheduler = OptimalScheduler.from_pretrained(folder / "calibration")
    x = torch.arange(192.0).square().sin().view(1, 3, 8, 8)
    expected = json.loads((folder / "samples.json").read_text())[str(steps)]
    assert scheduler.calibration.checks[steps].kept
    assert loop(ready(scheduler, steps), x)[0, :, 2, ::3].flatten().tolist() == pytest.approx(expected, rel=1e-3)


def test_guided_calibration_gives_the_samples_that_it_gave():
    folder = STORED.with_name("3")
    scheduler = ready(OptimalScheduler.from_pretrained(folder / "calibration"), 8)
    found = loop(scheduler, torch.arange(192.0).square().sin().view(1, 3, 8, 8), lopsided)
    expected = json.loads((folder / "samples.json").read_text())
    assert found[0, :, 2, ::3].flatten().tolist() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(("version", "start"), [("1", "31bba2254710"), ("2", "e389492851b5"), ("3", "7fbc998a02d7")])
def test_calibration_keeps_the_checksum_by_which_runs_resume(version, start):
    scheduler = OptimalScheduler.from_pretrained(STORED.with_name(version) / "calibration")
    assert scheduler.calibration.checksum().startswith(start)


def test_calibration_that_is_saved_again_keeps_its_format():
    scheduler = OptimalScheduler.from_pretrained(STORED / "calibration")
    scheduler.save_pretrained("again")
    x = torch.arange(192.0).square().sin().view(1, 3, 8, 8)
    assert torch.equal(loop(ready(OptimalScheduler.from_pretrained("again"), 3), x), loop(ready(scheduler, 3), x))


def test_config_keeps_its_options():
    config = OptimalScheduler.from_pretrained(STORED / "config").config
    assert (config.prediction_type, config.shift, config.solver) == ("flow_prediction", 3.0, "second")
    assert (config.schedule, config.schedule_options) == ("karras", {"rho": 5})


def test_run_resumes(cli):
    shutil.copytree(STORED / "run", "run")
    cli("sample", "exact", "-k", 4, "-n", 2, "-o", "run")
    assert Path("run/000000.png").read_bytes() == (STORED / "run/000000.png").read_bytes()
    assert Path("run/000001.png").exists()


@pytest.mark.parametrize("version", ["1", "2"])
def test_pixel_config_gives_the_samples_that_it_gave(version):
    folder = STORED.with_name(version) / "pixel-config"
    OptimalScheduler.from_pretrained(folder).save_pretrained("again")
    network = exact_pipeline(DDPMScheduler(), sample_size=8).unet
    x = torch.arange(192.0).square().sin().view(1, 3, 8, 8)
    for source in (folder, "again"):
        found = loop(ready(OptimalScheduler.from_pretrained(source), 8), x, lambda x, t: network(x, t).sample)
        expected = json.loads((folder / "samples.json").read_text())
        assert found[0, :, 2, ::3].flatten().tolist() == pytest.approx(expected, abs=1e-3)


def test_pixel_run_resumes_without_the_corrections_and_never_mixes_with_them():
    pipe, folder = exact_pipeline(DDPMScheduler(), sample_size=8), shutil.copytree(STORED / "pixel-run", Path("run"))
    with pytest.raises(FileExistsError, match="other pixel_corrections"):
        sample(pipe, parse_sampler("optimal", pipe), 4, 2, folder)
    (folder / "000000.png").unlink()
    paths, _ = sample(pipe, parse_sampler("optimal:pixel_corrections=False", pipe), 4, 2, folder)
    again, stored = (np.asarray(Image.open(path), int) for path in (paths[0], STORED / "pixel-run/000000.png"))
    assert abs(again - stored).max() <= 1


@pytest.mark.parametrize("stock", [False, True])
def test_a_samplers_name_means_the_same_on_a_pipeline_with_an_old_config(stock):
    config = OptimalScheduler.load_config(STORED / "pixel-config")
    pipe = exact_pipeline((DDPMScheduler if stock else OptimalScheduler).from_config(config), sample_size=8)
    assert parse_sampler("optimal", pipe).corrects_pixels(4)
    assert not parse_sampler("optimal:pixel_corrections=False", pipe).corrects_pixels(4)
