import html.parser
import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from schedsampler import OptimalScheduler, calibrate, evaluate, register_schedule
from schedsampler.sampling.loading import load_pipeline
from tests import tiny


def images(folder):
    return np.stack([np.asarray(Image.open(path)) for path in sorted(Path(folder).glob("0*.png"))])


def test_sample_then_evaluate(cli):
    assert "contact-sheet.png" in cli("sample", "exact", "-n", 9, "-k", 3, "-o", "few steps")
    cli("sample", "exact", "-n", 9, "-k", 30, "-s", "converged", "-o", "many")
    sheet = np.asarray(Image.open("many/contact-sheet.png"))
    assert np.array_equal(sheet[:96:6, 98:194:6], images("many")[1])
    printed = cli("evaluate", "few steps", "many", "--paired", "--fid-kid", "--json", "result.json")
    expected = evaluate(images("few steps"), images("many"), paired=True)["spectrum"]
    stored = json.loads(Path("result.json").read_text())
    assert (stored["format"], stored["samples"]) == (1, 9)
    assert stored["estimates"]["spectrum"] == pytest.approx(vars(expected))
    assert str(expected) in printed


def test_calibrate_then_sample_and_compare_with_it(cli):
    assert "from_pretrained('fit')" in cli("calibrate", "exact", "-k", "4", "-o", "fit")
    assert Image.open("fit/grid.png").width > 500
    assert list(OptimalScheduler.from_pretrained("fit").calibration.tables) == [4]
    cli("sample", "exact", "-s", "fit", "-k", 4, "-n", 8, "-o", "images")
    cli("compare", "exact", "-s", "fit", "-s", "optimal", "-k", 4, "-n", 8, "-o", "study")
    runs = {run["sampler"]: run for run in json.loads(Path("study/comparison.json").read_text())["runs"]}
    assert np.array_equal(images("images"), images(Path("study", runs["fit"]["folder"])))
    assert runs["fit"]["errors"]["rmse"]["error"] < runs["optimal"]["errors"]["rmse"]["error"]
    with pytest.raises(RuntimeError, match="different run"):
        cli("calibrate", "exact", "-k", "5", "-o", "fit")


@pytest.mark.filterwarnings("ignore::schedsampler.calibration.use.UncalibratedRunWarning")
def test_a_comparison_says_where_a_calibration_went_unused_even_when_resumed(cli):
    cli("calibrate", "exact", "-k", "4", "-o", "fit")
    arguments = ("compare", "exact", "-s", "fit", "-k", "4,6", "-n", 4, "-o", "study")
    cli(*arguments)
    assert "fit at 6 calls: This run uses the ordinary solver" in cli(*arguments)
    assert "fit at 4 calls" not in " ".join(json.loads(Path("study/comparison.json").read_text())["notes"])


def test_calibrate_measures_real_images_in_the_functionals_named(cli):
    cli("sample", "exact", "-n", 16, "-o", "real")
    arguments = ("calibrate", "exact", "-k", 2, "--images", 4, "-o", "fit")
    with pytest.raises(RuntimeError, match="need a reference"):
        cli(*arguments, "-f", "spectrum")
    with pytest.raises(RuntimeError, match="spectrum"):
        cli(*arguments, "--reference", "real", "-f", "spectrun")
    cli(*arguments, "--reference", "real", "-f", "spectrum")
    options = {"reference": "real", "functionals": ["spectrum"], "images": 4, "progress": False}
    expected = calibrate(load_pipeline("exact"), 2, **options).calibration.checks
    assert OptimalScheduler.from_pretrained("fit").calibration.checks == expected


def test_default_compare_includes_calibration_and_savings(cli):
    printed = cli("compare", "exact", "-k", "4,10", "-o", "study")
    stored = json.loads(Path("study/comparison.json").read_text())
    first = next(run for run in stored["runs"] if run["sampler"] == "calibrated")
    assert stored["format"] == 1
    assert first["call_saving"]["rmse"]["ratio"] > 1.5
    assert stored["runs"][0]["python"] in printed
    assert "Without real images" in printed


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for key, value in attributes if key in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_page_is_self_contained_and_keeps_text_as_text(cli, extras):
    model, saved, prompt = "<i>model", "<u>[bold]$x^$", "<script>alert(1)</script> café"
    pipe, _ = tiny.sd_with_text()
    pipe.save_pretrained(model)
    OptimalScheduler.from_config(pipe.scheduler.config).save_pretrained(saved)
    Path("prompts.txt").write_text(f"{prompt}\r\n\r\na dog\r\n", encoding="utf-8-sig")
    options = ["-s", saved, "-s", "ays", "-s", "ddim", "-k", 2, "-n", 2, "--converged-calls", 4, "-f", "edges"]
    assert saved in cli(
        "compare", model, "--prompts", "prompts.txt", "--set", "guidance_scale=2", *options, "-o", "out"
    )
    page = Page("out/report.html")
    assert not {"script", "i", "u"} & page.tags
    assert all(text in page.text for text in (model, saved, prompt))
    assert len(page.sources) == 6
    assert all(source.startswith("data:image/png") for source in page.sources)


def test_sample_keeps_the_scheduler_that_a_pipeline_was_saved_with(cli):
    pipe, _ = tiny.ddpm()
    pipe.save_pretrained("plain")
    pipe.scheduler = OptimalScheduler.from_config(pipe.scheduler.config, schedule="linear")
    pipe.save_pretrained("ours")
    for out, arguments in {
        "a": ["ours"],
        "b": ["plain", "-s", "linear"],
        "c": ["ours", "-s", "optimal"],
        "d": ["plain"],
    }.items():
        cli("sample", *arguments, "-n", 2, "-o", out)
    assert np.array_equal(images("a"), images("b"))
    assert np.array_equal(images("c"), images("d"))
    assert not np.array_equal(images("a"), images("c"))


def test_ddim_pipeline_keeps_its_saved_calibration(cli):
    cli("calibrate", "exact", "-k", "4", "-o", "fit")
    pipe, _ = tiny.ddim()
    pipe.scheduler = OptimalScheduler.from_pretrained("fit")
    pipe.save_pretrained("model")
    assert load_pipeline("model").scheduler.calibration.checksum() == pipe.scheduler.calibration.checksum()


def test_another_comparison_gets_its_own_report(cli):
    for name in ("optimal", "cosine", "optimal"):
        cli("compare", "exact", "-s", name, "-n", 4, "-o", "study")
    names = [json.loads(path.read_text())["runs"][0]["sampler"] for path in sorted(Path("study").glob("comp*.json"))]
    assert names == ["cosine", "optimal"]


def test_learned_time_embeddings_and_half_precision_need_no_care(cli):
    tiny.ddpm(time_embedding_type="learned", num_train_timesteps=1000)[0].save_pretrained("model")
    cli("sample", "model", "-n", 2, "-o", "full")
    cli("sample", "model", "-n", 2, "-o", "half", "--half")
    assert 0 < np.abs(images("full").astype(int) - images("half")).mean() < 8


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sample", "exact", "-p", "a cat"], "takes no prompt"),
        (["sample", "exact", "--set", "eta=1"], "Unknown pipeline argument 'eta'"),
        (["sample", "exact", "--prompts", "absent.txt"], "absent.txt"),
        (["sample", "."], "no model_index.json"),
        (["sample", "./no/such/folder"], "no file or folder ./no/such/folder"),
        (["sample", "./nope"], "no file or folder ./nope"),
        (["sample", "exact", "-s", "./nope"], "no folder ./nope"),
        (["compare", "exact", "-k", "5,x"], "whole numbers"),
        (["compare", "exact", "-n", "1"], "at least 2"),
        (["compare", "exact", "-f", "spectrun"], "Did you mean"),
        (["compare", "exact", "-f", "spectrum:abc"], "cannot take the argument 'abc'"),
        (["evaluate", "absent", "."], "no file or folder absent"),
        (["paper", "-s", "absent"], "Unknown schedule 'absent'"),
    ],
)
def test_mistakes_get_a_plain_message(cli, arguments, message):
    with pytest.raises(RuntimeError, match=f"^Error: .*{message}|\nError: .*{message}"):
        cli(*arguments)


def test_a_model_that_cannot_be_fetched_gets_a_plain_message(cli, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(RuntimeError, match="Could not load the model 'someone/absent'"):
        cli("sample", "someone/absent")


def test_paper_runs_a_plugin_beside_the_papers_schedules(cli, extras):
    assert "0.009911" in cli("paper", "-s", "beta", "-o", "out")
    stored = json.loads(Path("out/paper.json").read_text())
    assert stored["format"] == 1
    assert stored["variational"]["cost"]["beta"] > stored["variational"]["cost"]["optimal"]
    fits = stored["score"]["fits"]
    assert fits[-1]["epsilon"] < fits[0]["epsilon"] / 2
    assert fits[-1]["high"] < fits[0]["low"]
    assert len(list(Path("out").glob("*.png"))) == 6


def test_compare_takes_one_negative_prompt_for_every_image(cli):
    tiny.sd_with_text()[0].save_pretrained("model")
    options = ["-s", "optimal", "-k", 2, "-n", 2, "--converged-calls", 3, "-f", "spectrum", "--batch-size", 2]
    assert "report.html" in cli("compare", "model", "-p", "a", "--set", "negative_prompt=blurry", *options)


def test_compare_fails_before_it_calibrates(cli, monkeypatch):
    def unreachable(*_, **__):
        raise OSError("no route")

    monkeypatch.setattr("transformers.AutoModel.from_pretrained", unreachable)
    tiny.ddpm()[0].save_pretrained("model")
    with pytest.raises(RuntimeError, match=r"(?s)dinov2-small.*-f spectrum"):
        cli("compare", "model", "-o", "study")
    assert not Path("study").exists()
    register_schedule("power", lambda t, horizon, exponent=2: horizon * t**exponent)
    with pytest.raises(RuntimeError, match="exponent='abc'"):
        cli("compare", "exact", "-s", "calibrated", "-s", "power:exponent=abc", "-o", "study")
    assert not list(Path("study").glob("calibration*"))


def test_json_onto_a_folder_is_refused_first(cli):
    Path("results").mkdir()
    with pytest.raises(RuntimeError, match="'results' is a directory"):
        cli("evaluate", "absent", "absent", "--json", "results")


def test_version(cli):
    assert cli("--version") == f"schedsampler {version('schedsampler')}\n"


@pytest.mark.parametrize(("sampler", "status", "last"), [("optimal", 0, "The images are in"), ("nope", 1, "Error: ")])
def test_a_command_has_the_last_word(sampler, status, last):
    command = [sys.executable, "-m", "schedsampler", "sample", "exact", "-n", "1", "-s", sampler]
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert result.returncode == status
    assert result.stdout.splitlines()[-1].startswith(last)


def test_paper_and_evaluate_import_no_model_library():
    modules = ("report.paper", "theory.experiments", "evaluation.evaluate")
    code = f"import sys, {', '.join(f'schedsampler.{name}' for name in modules)}; print(*sys.modules)"
    words = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout.split()
    assert not {"diffusers", "transformers", "torchmetrics"} & set(words)
