"""Images as people have them, and the faults that users have reported in other evaluators."""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from schedsampler import evaluate, register_functional, registry
from schedsampler.evaluation import sources
from schedsampler.evaluation.arrays import Reading
from schedsampler.evaluation.features import common_shape, load_batch

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 8, 10, 3), dtype=np.uint8)
OTHER = np.random.default_rng(1).integers(0, 200, (12, 8, 10, 3), dtype=np.uint8)
FIRST = torch.from_numpy(PIXELS).permute(0, 3, 1, 2)


def read(data, **reading):
    source = sources.open_source(data, Reading(**reading), "the data")
    return np.stack([source[i] for i in range(len(source))])


def folder(name, images=PIXELS):
    Path(name).mkdir(parents=True, exist_ok=True)
    for index, pixels in enumerate(images):
        Image.fromarray(pixels).save(Path(name) / f"{index}.png")
    return name


def saved(name, save, *arrays, **named):
    save(name, *arrays, **named)
    return name


FORMS = {
    "uint8 tensor": lambda: FIRST,
    "unit floats": lambda: FIRST / 255,
    "signed floats": lambda: FIRST / 127.5 - 1,
    "half floats": lambda: (PIXELS / 255).astype(np.float16),
    "floats to 255": lambda: PIXELS.astype(np.float32),
    "int64": lambda: PIXELS.astype(np.int64),
    "uint16": lambda: PIXELS.astype(np.uint16) * 257,
    "needs gradients": lambda: (FIRST / 255).requires_grad_(),
    "PIL images": lambda: [Image.fromarray(pixels) for pixels in PIXELS],
    "a generator": lambda: (Image.fromarray(pixels) for pixels in PIXELS),
    "labelled data set": lambda: torch.utils.data.TensorDataset(FIRST / 127.5 - 1, torch.arange(12)),
    "data loader": lambda: torch.utils.data.DataLoader(torch.utils.data.TensorDataset(FIRST), batch_size=5),
    "lists of PIL images": lambda: [[Image.fromarray(pixels) for pixels in batch] for batch in np.split(PIXELS, 3)],
    "tensor batches": lambda: FIRST.split(5),
    "records": lambda: [{"image": Image.fromarray(pixels), "label": 0} for pixels in PIXELS],
    "folder": lambda: folder("my photos/été 2026"),
    "paths": lambda: [Path(folder("f"), f"{index}.png") for index in range(12)],
    "zip": lambda: shutil.make_archive("set", "zip", ".", folder("inner")),
    "npy": lambda: saved("a.npy", np.save, FIRST.numpy()),
    "npz with labels": lambda: saved("a.npz", np.savez_compressed, PIXELS, np.arange(12)),
    "Fortran npz": lambda: saved("a.npz", np.savez, images=np.asfortranarray(PIXELS / 255)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_pixels(form):
    assert np.array_equal(read(FORMS[form]()), PIXELS)


def test_floats_are_rounded_and_clipped():
    assert read(np.tile([1.01, -0.01, 0.999], (2, 5, 5, 1)))[0, 0, 0].tolist() == [255, 0, 255]


def test_range_is_that_of_the_whole_set():
    bright_then_dark = [torch.full((3, 5, 5), 0.0), torch.full((3, 5, 5), -1.0)]
    assert read(bright_then_dark)[:, 0, 0, 0].tolist() == [128, 0]


def test_a_range_stated_for_the_samples_is_not_forced_on_the_reference():
    signed, unit = FIRST / 127.5 - 1, FIRST / 255
    with pytest.raises(ValueError, match="State the reference_range"):
        evaluate(signed, unit, value_range=(-1, 1))
    assert evaluate(signed, unit, value_range=(-1, 1), reference_range=(0, 1), paired=True)["moments"].high == 0


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_32_bit_images(dtype):
    assert np.array_equal(read([Image.fromarray(PIXELS[0, ..., 0].astype(dtype))])[0, ..., 1], PIXELS[0, ..., 0])


def test_kinds_of_file():
    grey = PIXELS[0, ..., 0]
    expected = np.stack([grey] * 3, -1)
    Image.fromarray(grey).save("grey.PNG")
    Image.fromarray(grey.astype(np.uint16) * 257).save("deep.png")
    Image.fromarray(grey).convert("P").save("palette.png")
    Image.fromarray(expected).convert("RGBA").save("opaque.WebP", lossless=True)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(expected)).save("turned.png", exif=exif)
    assert all(np.array_equal(image, expected) for image in read("."))
    assert sources.open_source(".", Reading(), "").sizes == [(8, 10)] * 5
    Image.new("LA", (10, 8), (0, 0)).save("clear.png")
    Image.new("CMYK", (10, 8), (0, 255, 255, 0)).save("print.jpg", quality=100)
    assert read(["clear.png", "print.jpg"])[:, 0, 0].tolist() == [[255, 255, 255], [255, 0, 0]]


def test_stray_files_are_not_images():
    for name in ("a.jpg", "b.JPEG"):
        Image.fromarray(PIXELS[0]).save(name)
    Path("__MACOSX").mkdir()
    for name in (".DS_Store", "._a.jpg", "notes.txt", "__MACOSX/c.jpg", "Thumbs.db"):
        Path(name).write_text("not an image")
    Path("again").symlink_to(".")
    assert len(read(".")) == 2


def test_mixed_sizes_are_cropped_and_resized_without_aliasing():
    board = Image.fromarray(((np.arange(1024)[:, None] + np.arange(1024)) % 2 * 255).astype(np.uint8))
    framed = np.zeros((32, 96, 3), np.uint8)
    framed[:, 24:72] = 200
    source = sources.open_source([board, framed, framed, Image.new("RGB", (5, 5))], Reading(), "")
    shape = common_shape([source])
    batch = load_batch(source, range(2), shape, torch.device("cpu"))
    assert shape == (32, 32)
    assert (batch[0] - 0.5).abs().max() < 0.01
    assert (batch[1] * 255).round().unique().tolist() == [200]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: PIXELS[:1], "more images"),
        (lambda: PIXELS[0], "one colour image"),
        (lambda: Image.fromarray(PIXELS[0]), "more images"),
        (lambda: [], "no images"),
        (lambda: np.zeros((4, 3, 8, 3)), "State the layout"),
        (lambda: np.zeros((4, 5, 8, 8)), "no channel axis"),
        (lambda: PIXELS / 50 - 2.5, "State the value_range"),
        (lambda: PIXELS / 255 - 0.2, "State the value_range"),
        (lambda: PIXELS * np.nan, "not finite"),
        (lambda: np.zeros((4, 9)), "plain vectors"),
        (lambda: saved("two.npz", np.savez, a=PIXELS, b=OTHER), "one array of images"),
        (lambda: saved("objects.npz", np.savez, np.array([{}, {}])), "pickled"),
        (lambda: saved("objects.npy", np.save, np.array([{}, {}])), r"objects\.npy"),
        (lambda: saved("bad.zip", lambda name: Path(name).write_text("?")), r"bad\.zip"),
        (lambda: saved("empty.npy", lambda name: Path(name).touch()), r"empty\.npy"),
        (lambda: folder("nothing", []), "no images in nothing"),
    ],
)
def test_bad_input_names_its_cause(make, message):
    with pytest.raises(ValueError, match=message):
        evaluate(make(), OTHER)


def test_stating_what_is_ambiguous_settles_it():
    assert np.array_equal(read(PIXELS / 50 - 2.5, value_range=(-2.5, 2.6)), PIXELS)
    assert np.array_equal(read(PIXELS[:, :3], layout="channels_last"), PIXELS[:, :3])


@pytest.mark.parametrize("length", [0, 100])
def test_corrupt_file_is_named(length):
    damaged = Path(folder("set"), "7.png")
    damaged.write_bytes(damaged.read_bytes()[:length])
    with pytest.raises(ValueError, match=r"7\.png"):
        evaluate("set", OTHER)


def test_limits_are_enforced_from_headers(monkeypatch):
    Image.new("1", (9000, 9000)).save("huge.png")
    with zipfile.ZipFile("huge.zip", "w") as archive:
        archive.write("huge.png")
    with pytest.raises(ValueError, match=r"huge\.png.*the limit is 64,000,000"):
        sources.open_source("huge.zip", Reading(), "")
    monkeypatch.setattr(sources, "MAX_IMAGES", 5)
    with pytest.raises(ValueError, match="limit of 5 images"):
        read(folder("many"))


def test_batch_size_changes_nothing():
    scores = [evaluate(PIXELS, OTHER, batch_size=size) for size in (1, 7, 100)]
    for name in scores[0]:
        assert [vars(score[name]) for score in scores[1:]] == [pytest.approx(vars(scores[0][name]), rel=1e-4)] * 2


def test_cache_follows_content_and_survives_damage():
    seen, power = [], [1]
    register_functional("counted", lambda images: seen.append(len(images)) or images.mean((1, 2, 3)) ** power[0])

    def images_read(reference):
        seen.clear()
        result = evaluate(PIXELS, reference, "counted", batch_size=4)
        read_now = sum(seen) - 12 - 1  # the samples, and the probe
        assert result == evaluate(PIXELS, reference, "counted", batch_size=4, cache=False)
        return read_now

    assert images_read(folder("reference", OTHER)) == 12
    assert images_read(shutil.copytree("reference", "moved")) == 0
    Image.fromarray(PIXELS[0]).save("reference/5.png")
    assert images_read("reference") == 4
    for path in Path(".cache").rglob("*.safetensors"):
        path.write_bytes(path.read_bytes()[:-3])
    assert images_read("reference") == 12
    power[0] = 2
    assert images_read("reference") == 12


def test_cache_tells_apart_plugins_that_agree_on_noise():
    black, white = np.zeros_like(PIXELS), folder("white", np.full_like(PIXELS, 255))
    for function in (lambda x: (x == 0).all(1).float().mean((1, 2)), lambda x: (x == 1).all(1).float().mean((1, 2))):
        registry.functionals._local["share"] = function
        assert evaluate(black, white, "share")["share"].error == 1


@pytest.mark.parametrize("packed", [False, True])
def test_thumbnails_and_deleted_files_that_a_system_keeps_are_not_images(packed):
    for name in ("@eaDir/0.png", "inner/@eaDir", "#recycle", "$RECYCLE.BIN"):
        folder(f"photos/{name}", OTHER[:2])
    folder("photos")
    assert np.array_equal(read(shutil.make_archive("set", "zip", "photos") if packed else "photos"), PIXELS)


def test_avif_is_read():
    Image.new("RGB", (10, 8), (200, 30, 90)).save("a.avif")
    assert np.abs(read(".").astype(int) - (200, 30, 90)).max() <= 3


def test_heic_is_refused_with_advice():
    Path(folder("photos"), "IMG_1.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    with pytest.raises(ValueError, match=r"IMG_1\.HEIC in photos: HEIC is not supported\. Convert it"):
        read("photos")
