import errno
import json
import shutil
from pathlib import Path

import diffusers as d
import pytest
from huggingface_hub.errors import EntryNotFoundError

from schedsampler import OptimalScheduler
from tests.conftest import ROOT

CONFIG, FILE = Path("saved/scheduler_config.json"), Path("saved/calibration.safetensors")
RENAMED = [{}, {"_class_name": None}, {"_class_name": ""}, {"_class_name": "MyScheduler"}]


@pytest.fixture
def saved():
    shutil.copytree(ROOT / "tests/stored/1/calibration", "saved")
    return OptimalScheduler.from_pretrained("saved")


def rename(name):
    config = json.loads(CONFIG.read_text())
    del config["_class_name"]
    CONFIG.write_text(json.dumps(config | name))


@pytest.mark.parametrize(("calibrated", "failing"), [(False, CONFIG), (True, CONFIG), (True, FILE)])
def test_a_full_disk_leaves_the_earlier_save_whole(saved, monkeypatch, calibrated, failing):
    before, write = {path: path.read_bytes() for path in Path("saved").iterdir()}, Path.write_bytes
    new = OptimalScheduler.from_config(saved.config, solver="first")
    if calibrated:
        del saved.calibration.tables[3]
        new.calibration = saved.calibration

    def fill(path, content):
        write(path, content)
        if path.suffix == failing.suffix:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill)
    with pytest.raises(OSError, match=f"No space.*{failing.name}"):
        new.save_pretrained("saved")
    assert {path: path.read_bytes() for path in Path("saved").iterdir()} == before


@pytest.mark.parametrize("name", RENAMED)
def test_a_calibration_does_not_depend_on_the_class_name(saved, name):
    rename(name)
    assert OptimalScheduler.from_pretrained("saved").calibration.checksum() == saved.calibration.checksum()


def test_a_stock_scheduler_that_inherited_our_keys_has_no_calibration(saved):
    d.DDIMScheduler.from_config(saved.config).save_pretrained("saved")
    assert json.loads(CONFIG.read_text())["_calibrated"]
    with pytest.warns(UserWarning, match="ignored, because the config beside it is a DDIMScheduler"):
        assert OptimalScheduler.from_pretrained("saved").calibration is None
    FILE.unlink()
    assert OptimalScheduler.from_pretrained("saved").calibration is None


def test_a_renamed_config_on_the_hub(saved, monkeypatch):
    def download(repository, filename, **_):
        if not Path("saved", filename).exists():
            raise EntryNotFoundError(filename)
        return f"saved/{filename}"

    for module in ("diffusers.configuration_utils", "schedsampler.adapter.stored"):
        monkeypatch.setattr(f"{module}.hf_hub_download", download)
    rename({"_class_name": "MyScheduler"})
    assert OptimalScheduler.from_pretrained("someone/model").calibration
    FILE.unlink()
    assert OptimalScheduler.from_pretrained("someone/model").calibration is None
    rename({"_class_name": None})
    with pytest.raises(EntryNotFoundError):
        OptimalScheduler.from_pretrained("someone/model")


def test_a_trailing_comma_is_located():
    Path("scheduler_config.json").write_text('{\n  "beta_end": 0.02,}')
    with pytest.raises(ValueError, match=r"scheduler_config\.json is not valid JSON.*line 2 column \d+"):
        OptimalScheduler.from_pretrained(".")
