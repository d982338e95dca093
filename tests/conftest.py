import subprocess
import sys
from pathlib import Path

import pytest
import torch

from schedsampler import registry

ROOT = Path(__file__).parents[1]


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has its own working folder, feature cache, in-process plugins and seed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SCHEDSAMPLER_CACHE", str(tmp_path / ".cache"))
    for group in (registry.schedules, registry.functionals):
        monkeypatch.setattr(group, "_local", {})
    torch.manual_seed(0)


@pytest.fixture
def on_path(monkeypatch):
    """Makes the packages in a folder visible to the registry, here and in subprocesses."""

    def add(folder):
        monkeypatch.syspath_prepend(folder)
        monkeypatch.setenv("PYTHONPATH", str(folder))
        registry._installed.cache_clear()

    yield add
    registry._installed.cache_clear()


@pytest.fixture(scope="session")
def extras_site(tmp_path_factory):
    target = tmp_path_factory.mktemp("extras")
    install = ["install", "--quiet", "--no-deps", "--no-build-isolation", "--target", target]
    subprocess.run([sys.executable, "-m", "pip", *install, ROOT / "plugins" / "schedsampler-extras"], check=True)
    return target


@pytest.fixture
def extras(extras_site, on_path):
    """The example plugin package, really installed."""
    on_path(extras_site)


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs the command line in this process, and returns what it printed. A failure raises with its message."""
    from schedsampler.cli import main

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["schedsampler", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        printed = capsys.readouterr()
        if ending.value.code:
            raise RuntimeError(printed.err)
        return printed.out

    return run
