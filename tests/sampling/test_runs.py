from pathlib import Path

import diffusers as d
import numpy as np
import pytest
import torch
from PIL import Image

from schedsampler import OptimalScheduler, register_schedule
from schedsampler.sampling import runs
from schedsampler.sampling.exact import exact_pipeline
from schedsampler.sampling.generate import generate
from schedsampler.sampling.loading import load_pipeline
from schedsampler.sampling.options import parse_options
from schedsampler.sampling.prompts import read_prompts
from schedsampler.sampling.request import Request
from schedsampler.sampling.samplers import parse_sampler
from tests import tiny


def pixels(paths):
    return np.stack([np.asarray(Image.open(path)) for path in paths]).astype(int)


def sample(folder, name="optimal", count=5, steps=4, pipe=None, request=None, **options):
    pipe = pipe or exact_pipeline()
    return runs.sample(pipe, parse_sampler(name, pipe), steps, count, Path(folder), request, **options)[0]


@pytest.mark.parametrize("name", ["optimal", "optimal:stochasticity=1", "ddpm", "unipc", "heun"])
def test_batch_size_changes_nothing(name):
    assert np.abs(pixels(sample("a", name, batch_size=1)) - pixels(sample("b", name, batch_size=3))).max() <= 1


@pytest.mark.parametrize("model", ["dit", "sd_with_text"])
def test_each_image_has_its_own_seed_and_prompt(model):
    pipe, request = getattr(tiny, model)()[0], Request(7, ["cat", "dog"])
    for part in (pipe.vae, getattr(pipe, "unet", None) or pipe.transformer):
        part.eval()
    scheduler = OptimalScheduler.from_config(pipe.scheduler.config, stochasticity=1.0)
    together = generate(pipe, scheduler, 3, request, range(3)).astype(int)
    assert np.abs(together[1] - generate(pipe, scheduler, 3, Request(8, ["dog"]), [0])[0]).max() <= 1
    assert np.abs(together[1] - generate(pipe, scheduler, 3, Request(8, ["cat"]), [0])[0]).max() > 1


@pytest.mark.parametrize("name", ["euler", "ddim", "dpm++:solver_order=3", "unipc"])
def test_every_stock_scheduler_tends_to_the_converged_run(name):
    gap = pixels(sample("a", name, 8, 200)) - pixels(sample("b", "converged", 8, 60))
    assert np.median(np.abs(gap)) <= 1


def test_unconditional_pipeline_equals_the_stock_one():
    pipe, _ = tiny.ddpm()
    pipe.save_pretrained("model")
    ours = generate(load_pipeline("model"), d.DDPMScheduler(), 5, Request(), [0])
    assert np.abs(ours - 255 * tiny.call(pipe, {}).numpy()).max() < 0.6


def test_a_run_resumes_and_extends_without_redoing_images():
    pipe, calls = exact_pipeline(), []
    first = sample("run", pipe=pipe)
    expected = pixels(first)
    first[2].unlink()
    pipe.unet.register_forward_pre_hook(lambda _, inputs: calls.append(len(inputs[0])))
    assert np.abs(pixels(sample("run", count=7, pipe=pipe))[:5] - expected).max() <= 1
    assert calls == [3] * 4


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ({"steps": 5}, "steps"),
        ({"name": "cosine"}, "sampler"),
        ({"request": Request(1)}, "seed"),
        ({"pipe": exact_pipeline(spread=0.3)}, "weights"),
        ({"pipe": exact_pipeline(d.DDPMScheduler(beta_end=0.01))}, "model_config"),
    ],
)
def test_a_different_run_is_refused_and_nothing_is_touched(change, key):
    before = pixels(paths := sample("run"))
    with pytest.raises(FileExistsError, match=f"different run .*{key}"):
        sample("run", **change)
    assert np.array_equal(pixels(paths), before)


def test_a_folder_of_other_files_is_refused():
    Path("photos").mkdir()
    Path("photos/000000.png").write_text("mine")
    with pytest.raises(FileExistsError, match="other files"):
        sample("photos")
    assert [path.name for path in Path("photos").iterdir()] == ["000000.png"]


@pytest.mark.parametrize("name", [".DS_Store", "Thumbs.db", "desktop.ini", "Desktop.ini", "@eaDir"])
def test_what_a_system_leaves_in_a_folder_does_not_count(name):
    Path("new").mkdir()
    Path("new", name).touch()
    assert all(path.exists() for path in sample("new"))


def test_a_full_disk_leaves_earlier_images_whole(monkeypatch):
    before = pixels(paths := sample("run", count=2))

    def fail(image, path):
        Path(path).write_bytes(b"half")
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space.*000002\.png"):
        patch.setattr(Image.Image, "save", fail)
        sample("run")
    assert sorted(Path("run").glob("*.png")) == paths
    assert np.array_equal(pixels(sample("run"))[:2], before)


@pytest.mark.parametrize(
    "content",
    [
        "un café, noir\na <b>cat</b>".encode(),
        "un café, noir\r\na <b>cat</b>\r\n".encode("utf-8-sig"),
        "\ufeffun café, noir\n\ufeff\n\ufeffa <b>cat</b>".encode(),
        "\n  un cafe\u0301, noir \n\n\t\na <b>cat</b>\n\n".encode(),
        "un\u00a0café, noir\ra <b>cat</b>".encode(),
    ],
)
def test_prompts_as_people_save_them(content):
    Path("my prompts.txt").write_bytes(content)
    assert read_prompts(Path("my prompts.txt")) == ["un café, noir", "a <b>cat</b>"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_other_encodings_are_named(encoding):
    Path("prompts.txt").write_bytes("cafe\ncafé".encode(encoding))
    with pytest.raises(ValueError, match=r"prompts\.txt is not UTF-8"):
        read_prompts(Path("prompts.txt"))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("optimol", "Did you mean 'optimal'"),
        ("unipc:solver_ordre=3", "Did you mean 'solver_order'"),
        ("karras:roh=3", "cannot take"),
        ("optimal:third", "key=value"),
        ("flow-euler", "described by betas"),
        ("karras:rho=7,5", r"rho must be a number, not \(7, 5\)"),
        ("spectral:spectrum=abc", "spectrum must be a list"),
        ("optimal:clip_sample=no", "clip_sample must be true or false"),
        ("unipc:solver_order=high", "solver_order must be a whole number"),
        ("unipc:solver_type=other", "failed with solver_type='other'"),
    ],
)
def test_bad_sampler_names(name, message):
    with pytest.raises(ValueError, match=message):
        parse_sampler(name, exact_pipeline())


@pytest.mark.parametrize("name", ["karras:rho=5,solver=second", "unipc:solver_order=3", "converged"])
def test_the_line_of_python_builds_the_same_scheduler(name):
    pipe = exact_pipeline(d.FlowMatchEulerDiscreteScheduler(shift=2.0))
    sampler = parse_sampler(name, pipe)
    expected = generate(pipe, sampler.build(), 4, Request(), [0])
    exec(
        sampler.python,
        {"pipe": pipe, "OptimalScheduler": OptimalScheduler, "UniPCMultistepScheduler": d.UniPCMultistepScheduler},
    )
    assert np.array_equal(generate(pipe, pipe.scheduler, 4, Request(), [0]), expected)


def test_model_code_runs_only_when_asked(tmp_path, monkeypatch):
    monkeypatch.setattr("diffusers.utils.dynamic_modules_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    pipe, _ = tiny.ddpm()
    pipe.scheduler = OptimalScheduler()
    pipe.save_pretrained("model")
    Path("model/scheduler/schedsampler.py").write_text(
        "open('ran', 'w').close()\nfrom schedsampler import OptimalScheduler\n"
    )
    with pytest.raises(ValueError, match="trust_remote_code"):
        load_pipeline("model")
    assert not Path("ran").exists()
    load_pipeline("model", trust_remote_code=True)
    assert Path("ran").exists()


def test_an_option_of_a_schedule_without_annotations_is_named():
    register_schedule("power", lambda t, horizon, exponent=2: horizon * t**exponent)
    assert sample("fine", "power:exponent=2.5")
    with pytest.raises(ValueError, match="failed with exponent='abc'"):
        sample("run", "power:exponent=abc")
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("pair", "message"),
    [
        ("guidance_scale=7,5", r"guidance_scale must be a number, not \(7, 5\)"),
        ("guidance_scale=high", "guidance_scale must be a number, not 'high'"),
        ("height=tall", "height must be a whole number"),
        ("negative_prompt=3", "negative_prompt must be text"),
        ("guidance_scale=None", "failed with guidance_scale=None"),
        ("latents=noise", "failed with latents='noise'"),
    ],
)
def test_a_pipeline_argument_of_the_wrong_type_is_named(pair, message):
    with pytest.raises(ValueError, match=message):
        sample("run", pipe=tiny.sd_with_text()[0], request=Request(0, ["a"], parse_options([pair])))


@pytest.mark.parametrize(("negative", "second"), [("ugly", "ugly"), (["ugly"], "ugly"), (["ugly", "dark"], "dark")])
def test_each_image_gets_its_negative_prompt(negative, second):
    pipe, _ = tiny.sd_with_text()
    scheduler = OptimalScheduler.from_config(pipe.scheduler.config)
    together = generate(pipe, scheduler, 2, Request(0, ["a", "b"], {"negative_prompt": negative}), range(3))
    generator = torch.Generator().manual_seed(1)
    pipe.scheduler = scheduler
    alone = pipe("b", negative_prompt=second, num_inference_steps=2, generator=generator, output_type="np").images
    assert np.abs(together[1] - 255 * alone[0]).max() <= 1


def test_classes_of_a_model_without_names():
    pipe, _ = tiny.dit()
    pipe.labels = {}
    assert Request(0, ["1"]).keywords(pipe, [0, 1]) == {"class_labels": [1, 1]}
    for prompt, message in (("cat", "by its number"), ("5000", "from 0 to 1,000")):
        with pytest.raises(ValueError, match=message):
            Request(0, [prompt]).keywords(pipe, [0])
