import io

import fakes
import numpy as np
import pytest
import torch
from fakes import encoded, pictures, write
from helpers import manifest, three_commands, vestige
from PIL import Image
from torchvision import datasets, transforms

from vestige.core.errors import InputError
from vestige.datamodules import COVID19, ImageFolder, ModelNet10
from vestige.datamodules.readers import pictures as picture_files
from vestige.datamodules.readers.meshes import depth_image, parse_off, scatter
from vestige.datamodules.records import TEST, TRAIN, VALIDATION


@pytest.mark.parametrize("resize", [None, 10])
def test_inputs_equal_torchvisions(tmp_path, resize):
    files = pictures("{c}/{i:02}.png")
    files["a/00.png"] = encoded(Image.effect_noise((31, 17), 60))
    root = write(tmp_path / "data", files)
    mean, std = (0.4, 0.5, 0.6), (0.2, 0.3, 0.4)
    sizing = (
        [transforms.Resize(10), transforms.CenterCrop(8)] if resize else [transforms.Resize((8, 8))]
    )
    pipeline = transforms.Compose([*sizing, transforms.ToTensor(), transforms.Normalize(mean, std)])
    expected = datasets.ImageFolder(root, pipeline)
    data = ImageFolder(root=root, size=8, resize=resize, mean=mean, std=std)
    assert data.records.y.tolist() == expected.targets
    assert data.records.ids[13] == "b/01.png"
    assert torch.allclose(
        data.inputs(np.arange(36)), torch.stack([x for x, _ in expected]), atol=1e-5
    )


def test_palette_rgba_and_greyscale_files_load_whatever_their_suffix(tmp_path):
    grey = Image.new("L", (9, 7), 200)
    modes = [grey.convert(mode) for mode in ("L", "RGB", "RGBA", "P", "LA")]
    modes.append(Image.fromarray(np.full((7, 9), 200 * 257, np.uint16)))
    files = {f"{'ab'[k % 2]}/{k}.JPG": encoded(image) for k, image in enumerate(modes)}
    x = ImageFolder(root=write(tmp_path / "data", files), size=4).records.x
    assert x.shape == (6, 3, 4, 4)
    assert (x == 200).all()


def test_covid_masks_are_never_read(tmp_path):
    files = pictures("top/{c}/images/{c}-{i}.png")
    masks = {name.replace("images", "masks"): b"not even an image" for name in files}
    records = COVID19(root=write(tmp_path / "data.zip", files | masks)).records
    assert (len(records), records.classes) == (36, ["a", "b", "c"])


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ({"train/a/bad.png": b"text"}, r"train/a/bad\.png is not a readable image"),
        ({"train/a/cut.png": fakes.picture(0)[:200]}, r"cut\.png is not a readable image"),
        ({"train/stray.png": fakes.picture(0)}, r"stray\.png .* is in no class folder"),
        ({"other/a/x.png": fakes.picture(0)}, "neither a train nor a test folder"),
        ({"test/z/x.png": fakes.picture(0)}, "'z' are not among the training classes"),
    ],
)
def test_bad_image_folders_are_named(tmp_path, extra, cause):
    root = write(tmp_path / "data", pictures("{s}/{c}/{i}.png", ("train", "test")) | extra)
    with pytest.raises(InputError, match=cause):
        _ = ImageFolder(root=root).records


def test_too_many_pixels_are_refused_from_the_header(tmp_path, monkeypatch):
    monkeypatch.setattr(picture_files, "MAX_PIXELS", 100)
    with pytest.raises(InputError, match="limit of 100 pixels"):
        _ = ImageFolder(root=write(tmp_path / "data", pictures("{c}/{i}.png"))).records


def test_a_manifest_gives_groups_and_people_stay_on_one_side(tmp_path):
    files = pictures("{c}/{i}.png")
    rows = [
        ["Path", "Patient"],
        *([n.replace("/", "\\"), f"0{k // 4}"] for k, n in enumerate(files)),
    ]
    root, sheet = write(tmp_path / "data", files), tmp_path / "people.csv"
    sheet.write_text(fakes.lines(rows))
    data = ImageFolder(root=root, manifest=sheet, group="patient", size=8)
    groups = data.records.groups
    assert groups[0] == "00"
    assert not set(groups[data.rows.train]) & set(groups[data.rows.test])
    options = "--data ImageFolder --data.group patient --data.size 8 --network SmallCNN"
    three_commands(tmp_path, options, "--data.root", root, "--data.manifest", sheet)
    sheet.write_text(fakes.lines(rows[:-1]))
    with pytest.raises(InputError, match=r"no row for 'c/11\.png'"):
        _ = ImageFolder(root=root, manifest=sheet, group="patient").records


def test_validation_images_beside_the_root_or_inside_it(tmp_path):
    root = write(tmp_path / "data", pictures("{s}/{c}/{i}.png", ("train", "test", "val")))
    inside = ImageFolder(root=root, validation_root=root / "val", size=8)
    beside = ImageFolder(
        root=root / "train", test_root=root / "test", validation_root=root / "val", size=8
    )
    for data, first in ((inside, "val/a/0.png"), (beside, "validation/a/0.png")):
        assert data.records.parts.tolist() == [TRAIN] * 36 + [TEST] * 36 + [VALIDATION] * 36
        assert data.records.ids[72] == first
        assert root / "val" in data.sources()
    assert np.array_equal(inside.records.x, beside.records.x)


def tagged(image, orientation, kind="PNG"):
    buffer, exif = io.BytesIO(), Image.Exif()
    exif[274] = orientation
    image.save(buffer, kind, exif=exif)
    return buffer.getvalue()


def read(tmp_path, files, **options):
    root = write(tmp_path / "data", pictures("{c}/{i}.png", count=2) | files)
    records = ImageFolder(root=root, size=12, **options).records
    return dict(zip(records.ids.tolist(), records.x, strict=True))


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_every_exif_orientation_is_read_upright(tmp_path, kind):
    upright = Image.open(io.BytesIO(fakes.picture(0)))
    stored = {2: 0, 3: 3, 4: 1, 5: 5, 6: 2, 7: 6, 8: 4}
    files = {f"a/t{k}.png": tagged(upright.transpose(turn), k, kind) for k, turn in stored.items()}
    seen = read(tmp_path, files)
    assert all(np.array_equal(seen[name], seen["a/0.png"]) for name in files)


def scan(brightest):
    return encoded(Image.fromarray(np.linspace(0, brightest, 144).astype("u2").reshape(12, 12)))


@pytest.mark.parametrize("bits", [8, 12, 16])
def test_16_bit_files_use_the_range_that_their_values_show(tmp_path, bits):
    seen = read(tmp_path, {"a/full.png": scan(2**bits - 1), "a/half.png": scan(2 ** (bits - 1))})
    assert (seen["a/full.png"].max(), seen["a/half.png"].max()) == (255, 128)


def test_files_of_different_depths_are_not_guessed_at(tmp_path):
    files = {"a/dark.png": scan(4000), "a/bright.png": scan(65000)}
    with pytest.raises(InputError, match=r"dark\.png \(12\).*--data\.bits 16"):
        read(tmp_path, files)
    assert read(tmp_path, files, bits=16)["a/dark.png"].max() == 15


def test_images_count_whatever_their_name_and_other_files_do_not(tmp_path):
    images = {
        "a/x.jfif": fakes.picture(1, "JPEG"),
        "a/IM0001": fakes.picture(2),
        "b/y.dat": scan(9),
    }
    others = {"README": "BM is short for...", "a/labels.csv": "P1,2\n", "a/Thumbs.db": b"\xd0\xcf"}
    assert len(read(tmp_path, images | others)) == 6 + len(images)
    assert len(read(tmp_path, {}, any_suffix=False)) == 6
    for name, content in (("p.heic", b"\0\0\0\x18ftypheic"), ("IM2", bytes(128) + b"DICM")):
        with pytest.raises(InputError, match=f"{name} is an image of a format that is not read"):
            read(tmp_path / name, {f"a/{name}": content})


def adopting_photos(tmp_path, upright, rotated):
    """A model that tells light at the top from light at the left, read `upright` or as stored."""
    rng, files = np.random.default_rng(0), {}
    for k in range(160):
        pixels = rng.integers(100, size=(4, 4), dtype="u1")
        (pixels.T if k % 2 else pixels)[0] += 150
        image, name = Image.fromarray(pixels), f"{'test' if k >= 100 else 'train'}/{k % 2}/{k}.png"
        stored = image.transpose(Image.TRANSPOSE) if upright else image
        files[name] = tagged(stored, 5) if k < rotated else encoded(image)
    network = torch.nn.Linear(16, 2)
    network.weight.data = torch.tensor([[1.0] * 4 + [0] * 12, [1.0, 0, 0, 0] * 4])
    network.bias.data.zero_()
    torch.save({f"head.{k}": v for k, v in network.state_dict().items()}, tmp_path / "w.pt")
    options = "--network MLP --network.hidden [] --data ImageFolder --data.size 4 --data.channels 1"
    paths = "--data.root", write(tmp_path / "data", files), "--weights", tmp_path / "w.pt"
    return "adopt", options, *paths, "--out", tmp_path / "run"


@pytest.mark.parametrize("upright", [True, False])
def test_an_adopted_model_is_fed_as_it_was_trained(tmp_path, upright):
    assert vestige(*adopting_photos(tmp_path, upright, rotated=30)) == 0
    assert manifest(tmp_path / "run")["recipe"]["data"]["init_args"]["upright"] is upright


def test_what_the_model_cannot_show_is_asked(tmp_path, refused):
    command = adopting_photos(tmp_path, False, rotated=2)
    assert "--data.upright true or false" in refused(*command)
    (tmp_path / "data/train/0/extra.jfif").write_bytes(fakes.picture(0, "JPEG"))
    assert "--data.any_suffix true or false" in refused(*command, "--data.upright false")
    assert vestige(*command, "--data.upright false --data.any_suffix false") == 0


RAMP = b"OFF\n4 1 0\n-1 -1 -1\n1 -1 1\n1 1 1\n-1 1 -1\n4 0 1 2 3\n"


def test_a_depth_image_fills_faces_and_the_scatter_does_not():
    vertices, triangles = parse_off(RAMP)
    expected = np.tile((np.arange(8) + 0.5) / 8, (8, 1))
    assert depth_image(vertices, triangles, 8) == pytest.approx(expected)
    points = scatter(vertices, 8)
    assert np.argwhere(points).tolist() == [[0, 7], [7, 7]]
    mirrored = np.concatenate([vertices, vertices * [1, 1, -1]])
    both = depth_image(mirrored, np.concatenate([triangles, triangles + 4]), 8)
    assert both == pytest.approx(np.maximum(expected, 1 - expected))


def test_a_glued_header_parses_to_the_same_mesh():
    for variant in (RAMP.replace(b"OFF\n", b"OFF"), RAMP.replace(b"\n", b" # note\r\n\r\n")):
        assert all(map(np.array_equal, parse_off(variant), parse_off(RAMP)))


@pytest.mark.parametrize("content", [b"", b"OFF", RAMP[:-12], RAMP.replace(b"2 3\n", b"2 9\n")])
def test_a_broken_mesh_is_named(tmp_path, content):
    root = write(tmp_path / "data", fakes.modelnet() | {"ModelNet10/bed/train/bad.off": content})
    with pytest.raises(InputError, match=r"bad\.off is not a whole OFF mesh"):
        _ = ModelNet10(root=root).records
