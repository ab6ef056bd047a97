"""Random small models, drawn step by step from the operators that vision models use."""

import torch
import torch.nn.functional as F
from hypothesis import strategies as st
from torch import nn

ACTIVATIONS = [nn.ReLU, nn.ReLU6, nn.SiLU, nn.GELU, nn.Hardswish, nn.Hardsigmoid, nn.Sigmoid]
ACTIVATIONS += [nn.Tanh, nn.LeakyReLU, nn.ELU, nn.Mish, nn.Softplus, nn.SELU, nn.Hardtanh]
MOST_ELEMENTS = 6000


class Apply(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def _divisor(draw, number):
    return draw(st.sampled_from([d for d in range(1, number + 1) if number % d == 0]))


def _pair(draw, low, high):
    return draw(st.tuples(st.integers(low, high), st.integers(low, high)))


def conv(draw, c, h, w):
    groups = _divisor(draw, c)
    mode = draw(st.sampled_from(["zeros", "zeros", "zeros", "reflect", "replicate", "circular"]))
    window = _pair(draw, 1, 7), _pair(draw, 1, 3), _pair(draw, 0, 3), _pair(draw, 1, 2)
    return nn.Conv2d(c, groups * draw(st.integers(1, 4)), *window, groups, padding_mode=mode)


def transposed_conv(draw, c, h, w):
    groups, stride = _divisor(draw, c), _pair(draw, 1, 3)
    extra = tuple(draw(st.integers(0, s - 1)) for s in stride)
    window = _pair(draw, 1, 4), stride, _pair(draw, 0, 2), extra
    return nn.ConvTranspose2d(c, groups * 2, *window, groups, dilation=_pair(draw, 1, 2))


def pool(draw, c, h, w):
    kernel = _pair(draw, 1, 4)
    window = kernel, _pair(draw, 1, 3), tuple(draw(st.integers(0, k // 2)) for k in kernel)
    ceil = draw(st.booleans())
    options = [
        nn.MaxPool2d(*window, ceil_mode=ceil),
        nn.MaxPool2d(kernel, window[1], dilation=2, ceil_mode=ceil),
        nn.AvgPool2d(*window, ceil_mode=ceil, count_include_pad=draw(st.booleans())),
        nn.AdaptiveAvgPool2d(_pair(draw, 1, 9)),
        nn.AdaptiveMaxPool2d(_pair(draw, 1, 9)),
    ]
    return draw(st.sampled_from(options))


def resize(draw, c, h, w):
    mode = draw(st.sampled_from(["nearest", "nearest-exact", "bilinear", "bicubic", "area"]))
    options = {"size": _pair(draw, 1, 24)}
    if draw(st.booleans()):
        options = {"scale_factor": draw(st.sampled_from([0.5, 0.7, 1.5, 2, 3]))}
    if mode.startswith("bi"):
        options |= {"align_corners": draw(st.booleans()), "antialias": draw(st.booleans())}
    return Apply(lambda x: F.interpolate(x, mode=mode, **options))


def norm(draw, c, h, w):
    channels_last = Apply(
        lambda x, layer: layer(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2), nn.LayerNorm(c, eps=0.1)
    )
    options = [
        nn.BatchNorm2d(c),
        nn.GroupNorm(_divisor(draw, c), c, eps=0.1),
        nn.InstanceNorm2d(c, eps=0.1, affine=True),
        nn.LayerNorm((h, w), eps=0.1),
        nn.RMSNorm(w, eps=0.1),
        channels_last,
    ]
    return draw(st.sampled_from(options))


def activation(draw, c, h, w):
    return draw(st.sampled_from([*(kind() for kind in ACTIVATIONS), nn.PReLU(c)]))


def rearrange(draw, c, h, w):
    order, groups = draw(st.permutations([1, 2, 3])), _divisor(draw, c)
    rows, columns, five = _divisor(draw, h), _divisor(draw, w), draw(st.permutations(range(1, 6)))
    tiles = (1, c, rows, h // rows, columns, w // columns)
    options = [
        lambda x: x.permute(0, *order),
        lambda x: x.reshape(1, w, c, h),
        lambda x: F.channel_shuffle(x, groups),
        lambda x: x.reshape(tiles).permute(0, *five).reshape(1, c, h, w),
        lambda x: F.pixel_shuffle(x, 2),
        lambda x: F.pixel_unshuffle(x, 2),
        lambda x: x.flip(order[0]),
        lambda x: x.roll((1, -2), tuple(order[:2])),
    ]
    return Apply(draw(st.sampled_from(options)))


def cut_or_extend(draw, c, h, w):
    axis, start, step = draw(st.integers(1, 3)), draw(st.integers(0, 2)), draw(st.integers(1, 2))
    pads, fill = [draw(st.integers(-1, 2)) for _ in range(6)], draw(st.sampled_from([0.0, 0.5]))
    options = [
        lambda x: x[(slice(None),) * axis + (slice(start, None, step),)],
        lambda x: F.pad(x, pads, value=fill),
        lambda x: torch.cat([x, x.tanh()], axis),
        lambda x: torch.cat(x.chunk(3, axis)[::-1], axis),
        lambda x: torch.stack([x, -x], axis).flatten(1, 2),
    ]
    return Apply(draw(st.sampled_from(options)))


def combine(draw, c, h, w):
    axes = tuple(draw(st.sets(st.integers(1, 3), min_size=1)))
    options = [
        Apply(lambda x: x * x.mean(axes, keepdim=True).sigmoid()),
        Apply(lambda x: x - x.amax(axes, keepdim=True)),
        Apply(lambda x: x / (1 + x.abs().sum(axes, keepdim=True))),
        Apply(lambda x: x.softmax(axes[0])),
        Apply(lambda x: (2 - x) * 0.5 + torch.arange(c).view(c, 1, 1) / c),
        Apply(lambda x: (x @ x.mT).softmax(-1) @ x),
        Apply(lambda x, a, b: a(x) + b(x) + x, nn.Conv2d(c, c, 3, padding=1), nn.Conv2d(c, c, 1)),
        Apply(lambda x, layer: layer(x.flatten(1)).view(1, 2, 3, 2), nn.Linear(c * h * w, 12)),
        nn.Linear(w, draw(st.integers(1, 8))),
    ]
    return draw(st.sampled_from(options))


STEPS = [conv, conv, transposed_conv, pool, resize, norm, activation]
STEPS += [rearrange, rearrange, cut_or_extend, combine, combine]


@torch.no_grad()
def _enliven(layer):
    for name, tensor in layer.state_dict().items():
        if tensor.ndim == 1:
            tensor.uniform_(*((-0.3, 0.3) if name.endswith(("bias", "mean")) else (0.5, 1.5)))


@st.composite
def models(draw):
    """A model and the (C, H, W) of its input. Steps that PyTorch itself refuses are skipped."""
    # In a wider range Hypothesis also draws constants from whichever modules have been imported.
    torch.manual_seed(draw(st.integers(0, 99)))
    shape = (draw(st.sampled_from([3, 3, 1])), *_pair(draw, 6, 20))
    layers = [nn.Conv2d(shape[0], draw(st.sampled_from([4, 6, 8, 12])), 3, _pair(draw, 1, 2), 1)]
    x = layers[0](torch.rand(1, *shape))
    for _ in range(draw(st.integers(5, 10))):
        layer = draw(st.sampled_from(STEPS))(draw, *x.shape[1:]).eval()
        _enliven(layer)
        try:
            y = layer(x)
        except (RuntimeError, ValueError, AssertionError):
            continue
        if y.numel() in range(8, MOST_ELEMENTS) and y.isfinite().all() and y.std() > 1e-3:
            layers.append(layer)
            x = y
    return nn.Sequential(*layers).eval(), shape
