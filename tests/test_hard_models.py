"""The reference cases that other converters get wrong, by the measure that judges those."""

import runpy

import numpy as np
import pytest
import torch

import edgekit
from edgekit.data.images import find_images, read_image
from edgekit.data.preprocessing import fit_image
from edgekit.runtimes.session import open_session
from tests.comparing import float_products, signal_to_noise, torch_outputs

CASE_COUNT = 19


@pytest.fixture(scope="module")
def cases(shared):
    return runpy.run_path(shared / "cases/hard_models.py")


@pytest.fixture(scope="module")
def photos(shared, tmp_path_factory):
    paths = find_images(shared / "data/imagenet/calibration")
    folder = tmp_path_factory.mktemp("calibration")
    for path in paths[:32]:
        (folder / path.name).write_bytes(path.read_bytes())
    return folder, [read_image(path) for path in paths[32:48]]


@pytest.mark.parametrize("number", range(CASE_COUNT))
def test_hard_model_is_right_in_float_and_int8(number, cases, photos, tmp_path):
    assert len(cases["CASES"]) == CASE_COUNT
    name, shape = list(cases["CASES"].items())[number]
    model, (folder, others) = cases[name](), photos
    options = {"input_shape": shape, "mean": 0, "std": 1, "out": tmp_path}
    for file in edgekit.export(model, int8=True, data=folder, **options).files:
        session = open_session(file.path)
        batch = np.stack([fit_image(photo, session.info.preprocessing) for photo in others])
        inputs = torch.from_numpy(batch).permute(0, 3, 1, 2).contiguous() / 255
        expected = zip(*(torch_outputs(model, x[None]) for x in inputs), strict=True)
        found = zip(*(session.run([pixels[None]]) for pixels in batch), strict=True)
        for ours, theirs in zip(map(np.stack, found), map(np.stack, expected), strict=True):
            axis, sizes = cases["PARTS"].get(name, (0, (1,)))
            cuts = np.cumsum(sizes)[:-1]
            parts = zip(
                np.split(ours, cuts, axis + 1), np.split(theirs, cuts, axis + 1), strict=True
            )
            for part, reference in parts:
                if file.precision == "int8":
                    assert signal_to_noise(part, reference) >= 20, (name, file.format)
                else:
                    assert np.abs(part - reference).max() <= 1e-4 * np.abs(reference).max() + 1e-5
        if file.precision == "int8":
            assert float_products(file.path) == [], (name, file.format)
