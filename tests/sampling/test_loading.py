from pathlib import Path

import diffusers as d
import pytest

from schedsampler.sampling.folders import describe
from schedsampler.sampling.loading import load_pipeline
from schedsampler.sampling.request import Request
from tests import tiny


def resave(name, change=lambda text: text, encoding="utf-8"):
    path = Path("model", name)
    path.write_bytes(change(path.read_text(encoding="utf-8")).encode(encoding))


def test_pickled_weights_are_not_read_and_the_advice_converts_them():
    tiny.ddpm()[0].save_pretrained("model", safe_serialization=False)
    with pytest.raises(OSError, match=r"pickles.*from_pretrained\(MODEL\)\.save_pretrained"):
        load_pipeline("model")
    d.DiffusionPipeline.from_pretrained("model").save_pretrained("converted")
    load_pipeline("converted")


@pytest.mark.parametrize(("model", "prompt"), [("ddpm", []), ("sd_with_text", ["-p", "a"])])
def test_weights_that_exist_only_as_a_variant(cli, model, prompt):
    getattr(tiny, model)()[0].save_pretrained("model", variant="fp16")
    with pytest.raises(RuntimeError, match="try --variant fp16"):
        cli("sample", "model", *prompt)
    cli("sample", "model", *prompt, "--variant", "fp16", "-n", 1, "-k", 2, "-o", "out")
    assert Path("out/000000.png").exists()


@pytest.mark.parametrize(("suffix", "advice"), [("bin", "pickles"), ("fp16.safetensors", "--variant fp16")])
def test_a_hub_repository_gets_the_same_advice(monkeypatch, suffix, advice):
    def refuse(*_, **__):
        files = {f"unet/diffusion_pytorch_model.{suffix}"}
        raise OSError(f"Could not find the necessary `safetensors` weights in {files} (variant=None)")

    monkeypatch.setattr(d.DiffusionPipeline, "download", refuse)
    with pytest.raises(OSError, match=advice):
        load_pipeline("someone/model")


@pytest.mark.parametrize("model", ["ddim", "sd_with_text"])
def test_a_byte_order_mark_on_the_schedulers_config_changes_nothing(model):
    getattr(tiny, model)()[0].save_pretrained("model")
    clean = describe(d.DiffusionPipeline.from_pretrained("model"), Request())
    resave("scheduler/scheduler_config.json", encoding="utf-8-sig")
    assert describe(load_pipeline("model"), Request()) == clean


@pytest.mark.parametrize("name", ["model_index.json", "unet/config.json", "tokenizer/tokenizer_config.json"])
def test_a_byte_order_mark_elsewhere_is_named(name):
    tiny.sd_with_text()[0].save_pretrained("model")
    resave(name, encoding="utf-8-sig")
    with pytest.raises(ValueError, match=f"{name} starts with a byte-order mark"):
        load_pipeline("model")


@pytest.mark.parametrize("name", ["model_index.json", "unet/config.json", "scheduler/scheduler_config.json"])
def test_a_trailing_comma_is_located(name):
    tiny.ddpm()[0].save_pretrained("model")
    resave(name, lambda text: text.rstrip().removesuffix("}") + ",}")
    with pytest.raises(ValueError, match=rf"{name} is not valid JSON.*line \d+ column \d+"):
        load_pipeline("model")
