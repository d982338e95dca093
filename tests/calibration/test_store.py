import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from schedsampler import OptimalScheduler, calibrate
from schedsampler.sampling.exact import exact_pipeline
from tests.helpers import loop, randn, ready

FILE = Path("saved/calibration.safetensors")
X = randn(2, 3, 8, 8).float()


@pytest.fixture
def scheduler():
    scheduler = calibrate(exact_pipeline(sample_size=8), steps=[3, 10], images=6, progress=False)
    scheduler.save_pretrained("saved")
    return scheduler


def test_round_trip_is_whole_and_small(scheduler):
    loaded = OptimalScheduler.from_pretrained("saved")
    assert torch.equal(loop(ready(loaded, 3), X), loop(ready(scheduler, 3), X))
    assert loaded.calibration.checks == scheduler.calibration.checks
    assert FILE.stat().st_size < 32_000


def test_saving_an_uncalibrated_scheduler_over_it_leaves_no_calibration(scheduler):
    OptimalScheduler.from_config(scheduler.config).save_pretrained("saved")
    assert OptimalScheduler.from_pretrained("saved").calibration is None


def flip_a_bit(content):
    return content[:-5] + bytes([content[-5] ^ 1]) + content[-4:]


@pytest.mark.parametrize("damage", [lambda content: content[:-9], lambda content: b"", flip_a_bit])
def test_damaged_file(scheduler, damage):
    FILE.write_bytes(damage(FILE.read_bytes()))
    with pytest.raises(ValueError, match=r"calibration\.safetensors is damaged"):
        OptimalScheduler.from_pretrained("saved")


def test_missing_or_newer_file(scheduler):
    FILE.unlink()
    with pytest.raises(FileNotFoundError, match="saved with a calibration"):
        OptimalScheduler.from_pretrained("saved")
    save_file({}, FILE, {"format_version": "4"})
    with pytest.raises(ValueError, match="upgrade schedsampler"):
        OptimalScheduler.from_pretrained("saved")


def test_another_noise_schedule(scheduler):
    config = Path("saved/scheduler_config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"beta_end": 0.012}))
    with pytest.raises(ValueError, match="different noise schedule"):
        OptimalScheduler.from_pretrained("saved")


def test_hub_repository_gives_its_calibration(scheduler, monkeypatch):
    def download(repository, name, subfolder, **_):
        return str(Path("saved", name))

    monkeypatch.setattr(
        "diffusers.configuration_utils.hf_hub_download", lambda repo, filename, **k: download(repo, filename, None)
    )
    monkeypatch.setattr("schedsampler.adapter.stored.hf_hub_download", download)
    assert OptimalScheduler.from_pretrained("someone/model").calibration.checksum() == scheduler.calibration.checksum()


def test_options_that_the_calibration_would_override_are_refused(scheduler):
    with pytest.raises(ValueError, match="would override schedule"):
        OptimalScheduler.from_pretrained("saved", schedule="cosine")
