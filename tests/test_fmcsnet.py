"""FMCSNet against its paper, and the parts of its training."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode
from torchvision.models import shufflenet_v2_x0_5
from torchvision.ops import batched_nms, generalized_box_iou

from edgekit import InputError
from edgekit.data.annotations.records import AnnotatedImage, Box
from edgekit.data.average_precision import average_precision
from edgekit.data.detections import Detections, Limits, decode, detect
from edgekit.info import Preprocessing
from edgekit.networks.fmcs_blocks import GroupedConv, Shift, divisor_ratio
from edgekit.networks.fmcsnet import FMCSNet, Stem, make_anchors
from edgekit.training.box_augment import Tile
from edgekit.training.detection_loss import assign, detection_loss, generalised_iou

SEEDS = st.integers(0, 2**31)
STRETCH = Preprocessing(3, 64, 64, (0,) * 3, (1,) * 3)


@pytest.mark.parametrize(
    ("scale", "parameters", "flops"), [(0.5, 0.6e6, 0.9e9), (1.0, 1.3e6, 1.4e9)]
)
def test_each_scale_is_within_the_papers_budget(scale, parameters, flops):
    model = FMCSNet(scale=scale).eval()
    with FlopCounterMode(display=False) as counter:
        encodings, scores = model(torch.zeros(1, 3, 320, 320))
    assert sum(p.numel() for p in model.parameters()) <= parameters
    assert counter.get_total_flops() <= flops
    assert (encodings.shape, scores.shape) == ((1, 2100, 4), (1, 2100, 20))


@pytest.mark.parametrize("scale", [0.5, 1.0])
@pytest.mark.parametrize("pgconv", [True, False])
@pytest.mark.parametrize("shift_mlp", [True, False])
def test_every_variant_has_a_row_for_each_anchor(scale, pgconv, shift_mlp):
    model = FMCSNet(3, 96, scale, pgconv, shift_mlp, drop_path=0.1)
    assert model(torch.rand(2, 3, 96, 96))[1].shape == (2, len(model.anchors), 3)


def test_with_both_parts_off_the_backbone_is_torchvisions_shufflenet_v2():
    theirs = shufflenet_v2_x0_5()
    theirs = torch.nn.Sequential(*list(theirs.children())[:5]).eval()
    ours = FMCSNet(pgconv=False, shift_mlp=False).backbone.eval()
    ours.load_state_dict(dict(zip(ours.state_dict(), theirs.state_dict().values(), strict=True)))
    image = torch.rand(1, 3, 64, 64)
    torch.testing.assert_close(ours(image)[-1], theirs(image), rtol=1e-4, atol=1e-12)


def test_a_size_that_is_no_multiple_of_32_is_refused():
    with pytest.raises(InputError, match="multiple of 32"):
        FMCSNet(size=300)


def test_the_ratio_is_the_divisor_below_the_median():
    assert [divisor_ratio(c) for c in (100, 24, 48, 96, 7)] == [5, 4, 6, 8, 1]


def test_shift_moves_a_twelfth_of_the_channels_each_way():
    x = torch.rand(1, 24, 4, 5)
    expected = torch.zeros_like(x)
    expected[:, 0:2, :, 1:] = x[:, 0:2, :, :-1]
    expected[:, 2:4, :, :-1] = x[:, 2:4, :, 1:]
    expected[:, 4:6, :-1] = x[:, 4:6, 1:]
    expected[:, 6:8, 1:] = x[:, 6:8, :-1]
    expected[:, 8:] = x[:, 8:]
    torch.testing.assert_close(Shift(24)(x), expected)


@pytest.mark.parametrize(("layer", "channels"), [(GroupedConv(24, 2, 6), 24), (Stem(), 3)])
def test_the_quicker_training_forms_compute_the_same(layer, channels):
    x = torch.rand(2, channels, 16, 16)
    plain = layer.eval()(x)
    layer.training = True  # Without its norm, which would switch to the batch's statistics.
    torch.testing.assert_close(layer(x), plain)


@settings(max_examples=25)
@given(SEEDS, st.floats(0.01, 0.9), st.floats(0.1, 0.9), st.integers(1, 200))
def test_suppression_matches_torchvision(seed, min_score, max_overlap, max_boxes):
    rng, anchors = np.random.default_rng(seed), make_anchors(64, 64).numpy()
    encodings = rng.normal(0, 0.5, (len(anchors), 4)).astype("f")
    scores = rng.random((len(anchors), 3), "f")
    found = detect(encodings, scores, anchors, Limits(min_score, max_overlap, max_boxes))
    rows, classes = np.nonzero(scores >= min_score)
    candidates = decode(encodings, anchors)[rows], scores[rows, classes], classes
    kept = batched_nms(*map(torch.tensor, candidates), max_overlap)[:max_boxes].numpy()
    for ours, theirs in zip((found.boxes, found.scores, found.classes), candidates, strict=True):
        np.testing.assert_array_equal(ours, theirs[kept])


def test_generalised_iou_matches_torchvision():
    corners = torch.rand(2, 50, 4, generator=torch.Generator().manual_seed(0)) + 0.1
    corners[..., 2:] += corners[..., :2]
    torch.testing.assert_close(generalised_iou(*corners), generalized_box_iou(*corners).diag())


@settings(max_examples=40)
@given(SEEDS)
def test_boxes_and_teacher_maps_follow_the_pixels(seed):
    photo = np.zeros((64, 64, 3), np.uint8)
    photo[8:40, 24:60] = 255
    tile = Tile.random((16, 0, 96, 80), 96, (0.6, 1.4), np.random.default_rng(seed))
    scene, scene_map = np.zeros((96, 96, 3), np.uint8), torch.zeros(96, 96, 3)
    tile.paint(photo, scene)
    tile.paint_map(torch.tensor(photo).float(), scene_map, stride=1)
    np.testing.assert_allclose(scene_map, scene, atol=1.5)
    rows, columns = np.nonzero(scene[..., 0] > 127)
    for _, *edges in tile.place(np.array([[1, 8, 24, 40, 60]], "f") / 64):
        white = [rows.min(), columns.min(), rows.max() + 1, columns.max() + 1]
        np.testing.assert_allclose(edges, white, atol=1)


def test_each_object_gets_a_cell_of_its_own_however_small():
    anchors = make_anchors(64, 64)
    objects = torch.tensor([[0, 0, 0.1, 0.1, 0.9, 0.9], [0, 1, 0.24, 0.24, 0.25, 0.25]])
    boxes = torch.tensor(decode(np.zeros((len(anchors), 4), "f"), anchors.numpy()))[None]
    owners, cells, _ = assign(boxes, torch.zeros(1, len(anchors), 2), anchors, objects)
    assert set(owners.tolist()) == {0, 1}
    assert len(set(cells.tolist())) == len(cells)


def test_a_batch_without_objects_teaches_background():
    anchors = make_anchors(32, 32)
    logits = torch.zeros(2, len(anchors), 3, requires_grad=True)
    detection_loss(torch.zeros(2, len(anchors), 4), logits, anchors, torch.zeros(0, 6)).backward()
    assert (logits.grad > 0).all()


LEFT, RIGHT, NOWHERE = (0, 0, 0.5, 0.2), (0, 0.5, 1, 1), (0.8, 0, 1, 0.2)
INSIDE_RIGHT = (0.1, 0.6, 0.3, 0.8)


@pytest.mark.parametrize(
    ("second", "guesses", "ap50"),
    [
        ({}, [LEFT, RIGHT], 100),
        ({}, [], 0),
        # Precision 1 up to recall 0.5: 51 of COCO's 101 points.
        ({}, [LEFT], 100 * 51 / 101),
        ({}, [NOWHERE, LEFT, RIGHT], 100 * 2 / 3),
        ({"difficult": True}, [LEFT], 100),
        ({"difficult": True}, [RIGHT, LEFT], 100),
        ({"difficult": True}, [INSIDE_RIGHT, LEFT], 50),
        ({"crowd": True}, [INSIDE_RIGHT, LEFT], 100),
    ],
)
def test_average_precision_is_what_the_definition_gives(second, guesses, ap50):
    image = AnnotatedImage(Path("a"), 100, 200, (Box("a", LEFT), Box("a", RIGHT, **second)))
    scores = np.linspace(0.9, 0.5, len(guesses), dtype="f")
    found = Detections(np.array(guesses, "f").reshape(-1, 4), np.zeros(len(guesses), int), scores)
    overall, by_class = average_precision([image], [found], ["a", "b"], STRETCH)
    assert [overall["ap50"], overall["map"], by_class["a"]["ap75"]] == pytest.approx([ap50] * 3)
    assert by_class["b"]["map"] is overall["map_small"] is None


def test_letterboxed_boxes_return_to_the_photo():
    rule = Preprocessing(3, 64, 64, (0,) * 3, (1,) * 3, "letterbox")
    found = Detections(np.array([[0.1, 0.25, 0.5, 0.5]], "f"), np.zeros(1, int), np.ones(1, "f"))
    np.testing.assert_allclose(found.in_photo(100, 200, rule).boxes, [[0, 0.25, 0.5, 0.5]])
