import fakes
import numpy as np
import pytest
import torch
from fakes import encoded, pictures, write
from helpers import three_commands
from PIL import Image
from torchvision import datasets, transforms

from vestige.datamodules import COVID19, ImageFolder, ModelNet10, images
from vestige.datamodules.meshes import depth_image, parse_off, scatter
from vestige.store.errors import InputError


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
    monkeypatch.setattr(images, "MAX_PIXELS", 100)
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
