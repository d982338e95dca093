import subprocess
import sys

import pytest
import torch

from schedsampler import OptimalScheduler, evaluate, register_schedule
from schedsampler.registry import PluginError
from tests.helpers import SD, ready


def fake_package(folder, name, entries):
    record = folder / f"{name}-1.dist-info"
    record.mkdir()
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
    (record / "entry_points.txt").write_text(f"[schedsampler.schedules]\n{entries}\n")


def test_function_registered_in_process_is_used():
    register_schedule("square", lambda t, horizon, power=2: horizon * t**power)
    scheduler = OptimalScheduler(schedule="square", schedule_options={"power": 3}, solver="paper", horizon=2)
    assert (ready(scheduler, 2).sigmas ** 2).log1p().div(2).tolist() == pytest.approx([2, 0.25, 0])
    with pytest.raises(PluginError, match="'optimal' is already taken by schedsampler"):
        register_schedule("optimal", lambda t, horizon: t)


def test_a_schedule_that_declares_levels_receives_the_models():
    seen = []
    register_schedule("curious", lambda t, horizon, levels: seen.append(levels) or horizon * t)
    OptimalScheduler(**SD, schedule="curious").set_timesteps(3)
    assert len(seen[0]) == 1000
    assert float(seen[0][-1]) == pytest.approx(2.68, abs=0.01)


@pytest.mark.parametrize(
    ("function", "fault"),
    [
        (lambda t, horizon: horizon * (1 - t), "not strictly increasing"),
        (lambda t, horizon: horizon * (2 * t).clamp(max=1), "not strictly increasing"),
        (lambda t, horizon: horizon + t.log(), "not finite"),
        (lambda t, horizon: t, "must end at the horizon"),
        (lambda t, horizon: horizon * (2 * t - 1), r"must have g\(0\) >= 0"),
        (lambda t, horizon: 1.0, "returned shape"),
    ],
)
def test_a_schedule_that_breaks_the_contract_is_named(function, fault):
    register_schedule("faulty", function)
    with pytest.raises(ValueError, match=f"'faulty' .*{fault}"):
        OptimalScheduler(schedule="faulty").set_timesteps(5)


def test_broken_and_duplicate_plugins_affect_only_their_own_names(tmp_path, on_path, cli):
    fake_package(tmp_path, "shaky", "broken = no_such_module:f\ncosine = math:cos")
    on_path(tmp_path)
    assert len(ready(OptimalScheduler(), 3).timesteps) == 3
    with pytest.raises(PluginError, match=r"'broken' from shaky.*no_such_module"):
        OptimalScheduler(schedule="broken")
    with pytest.raises(PluginError, match=r"'cosine' is claimed by shaky .* and schedsampler"):
        OptimalScheduler(schedule="cosine")
    assert "CONFLICTS" in cli("plugins")
    with pytest.raises(RuntimeError, match="'broken'"):
        cli("plugins", "--check")


def test_installed_package_is_listed_and_used(extras, cli):
    assert "schedsampler-extras (schedsampler_extras:beta)" in cli("plugins", "--check")
    stripes = torch.zeros(2, 3, 8, 8)
    stripes[..., ::2] = 1
    assert evaluate(stripes, torch.zeros(2, 3, 8, 8), ["edges"])["edges"].error == pytest.approx(1)


def test_listing_imports_neither_plugins_nor_torch(extras):
    code = "import sys; from schedsampler.cli import app; app(['plugins'], standalone_mode=False); print(*sys.modules)"
    words = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout.split()
    assert "ays" in words
    assert not {"torch", "numpy", "schedsampler_extras"} & set(words)
