"""Runs the examples in the README and the manual, page by page, with small stand-ins for downloads."""

import re
import shlex
from pathlib import Path

import diffusers
import pytest
import torch
from torchvision.utils import save_image

from schedsampler.evaluation.functionals import networks
from schedsampler.sampling.exact import exact_pipeline
from tests import tiny
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture
def stand_ins(monkeypatch):
    load = diffusers.DiffusionPipeline.from_pretrained

    def small(name, **options):
        if Path(name).exists():
            return load(name, **options)
        return exact_pipeline() if "cifar" in name else tiny.sd_with_text()[0]

    monkeypatch.setattr(diffusers.DiffusionPipeline, "from_pretrained", small)
    monkeypatch.setattr(networks, "prepare", lambda images: images)
    for loader in ("_from_transformers", "_from_torchvision"):
        monkeypatch.setattr(networks, loader, lambda *_: torch.nn.AdaptiveAvgPool2d(2))
    Path("prompts.txt").write_text("a cat\na dog\n")
    for folder in map(Path, ("generated", "photos")):
        folder.mkdir()
        for index in range(16):
            save_image(torch.rand(3, 16, 16), folder / f"{index}.png")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(page, stand_ins, cli):
    text, names = page.read_text(encoding="utf-8"), {}
    for language, code in re.findall(r"^```(python|sh)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if language == "python":
            exec(code, names)
            continue
        for command, *arguments in (shlex.split(line, comments=True) for line in code.splitlines()):
            if command in ("schedsampler", "scripts/run"):
                assert cli(*arguments)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_tests_that_the_paper_page_names_exist():
    code = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "tests").rglob("test_*.py"))
    named = re.findall(r"(test_\w+)`", (ROOT / "docs/paper.md").read_text(encoding="utf-8"))
    assert named
    assert [name for name in named if f"def {name}(" not in code] == []
