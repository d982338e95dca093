"""Files that a released version wrote. Never regenerate them: every later version has to open them as they are."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from schedsampler import OptimalScheduler
from tests.conftest import ROOT
from tests.helpers import loop, ready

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
