"""Rewrites into the operators that ONNX has and ONNX Runtime runs fastest."""

import numpy as np
import onnx_ir as ir

from edgekit.exporters.channels_last import (
    TO_CHANNELS_FIRST,
    TO_CHANNELS_LAST,
    can_read_runs,
    conv_on_pixel_runs,
    is_plain,
    linear_as_conv,
)
from edgekit.exporters.shared_forms import (
    integer_relu,
    integer_silu,
    is_between_integers,
    widen_groups,
)
from edgekit.graph import decompose
from edgekit.graph.builder import Builder
from edgekit.graph.grids import is_int8
from edgekit.graph.nodes import (
    annotate,
    attribute,
    is_one_to_one,
    made_by,
    only_user,
    result,
    shape,
    size,
    source,
)
from edgekit.graph.resampling import pooling_matrix, resize_matrix
from edgekit.graph.rewriting import Rules
from edgekit.quantize.branches import SEPARABLE, branch
from edgekit.quantize.targets import DEPTHWISE_BLOCK

LONGEST_MATRIX_SIDE = 128
# The direct INT8 kernels are about three times as fast as the general one. They take channels in
# whole blocks only.
DENSE_BLOCK = 4
# With more channels than this, the zeros of a run cost more than the direct kernel saves.
WIDEST_IN_RUNS = 10


def _root_mean_square_norm(b: Builder, node: ir.Node) -> ir.Value | None:
    return None if attribute(node, "centre") else decompose.normalize(b, node)


def _integer_activation(b: Builder, node: ir.Node) -> None:
    if is_between_integers(node):
        annotate(node, int8=1)


def _is_transpose(node: ir.Node | None, perm: list[int]) -> bool:
    return (
        node is not None and node.op_type == "Transpose" and list(attribute(node, "perm")) == perm
    )


def _resample_channels_last(b: Builder, node: ir.Node) -> ir.Value | None:
    """Two matrix products. They beat a pool or a resize that must first transpose its data."""
    x, sizes = source(node), shape(result(node))
    is_channels_last = _is_transpose(made_by(x, "Transpose"), TO_CHANNELS_FIRST) or _is_transpose(
        only_user(result(node)), TO_CHANNELS_LAST
    )
    is_small = max(shape(x)[2:] + sizes[2:]) <= LONGEST_MATRIX_SIDE
    if not is_channels_last or not is_small or any(attribute(node, "pads", ())):
        return None
    rows, columns = (
        resize_matrix(attribute(node, "mode"), sizes[2 + i], shape(x)[2 + i])
        if node.op_type == "Resize"
        else pooling_matrix(
            attribute(node, "kernel")[i],
            attribute(node, "strides")[i],
            sizes[2 + i],
            shape(x)[2 + i],
        )
        for i in (0, 1)
    )
    batch, channels, height, _ = sizes
    y = b.reshape(b.transpose(x, TO_CHANNELS_LAST), (batch, shape(x)[2], -1))
    y = b.reshape(b.matmul(b.value(rows[None]), y), (batch, height, -1, channels))
    return b.transpose(b.matmul(b.value(columns[None, None]), y), TO_CHANNELS_FIRST)


def _conv_on_interleaved_pixels(b: Builder, node: ir.Node) -> ir.Value | None:
    """Read each row of RGB pixels as one grey row three times as long, and so skip a transpose."""
    centring = made_by(source(node), "Affine")
    pixels = made_by(source(centring or node), "Pixels")
    channels = shape(source(node))[1]
    if pixels is None or channels == 1 or not is_plain(node) or is_int8(node) or is_int8(pixels):
        return None
    _, _, height, width = shape(source(node))
    x = b.add("Pixels", [source(pixels)], (1, 1, height, width * channels))
    if centring:
        constants = (
            np.broadcast_to(attribute(centring, name), shape(source(node)))
            for name in ("scale", "shift")
        )
        x = b.affine(x, *(c.transpose(TO_CHANNELS_LAST).reshape(shape(x)) for c in constants))
    weight = attribute(node, "weight").transpose(TO_CHANNELS_LAST)
    return b.conv(
        x,
        weight.reshape(len(weight), 1, weight.shape[1], -1),
        attribute(node, "bias"),
        np.multiply(attribute(node, "strides"), [1, channels]).tolist(),
        np.multiply(attribute(node, "pads"), [1, channels] * 2).tolist(),
    )


def _thin_conv(b: Builder, node: ir.Node) -> ir.Value | None:
    channels = shape(source(node))[1]
    is_thin = channels <= WIDEST_IN_RUNS and channels % DENSE_BLOCK
    if not (is_int8(node) and is_thin and can_read_runs(node, DENSE_BLOCK)):
        return None
    return conv_on_pixel_runs(b, node, DENSE_BLOCK)


def _direct_linear(b: Builder, node: ir.Node) -> ir.Value | None:
    """Only convolutions reach the direct kernels, which want several rows at a time."""
    outputs, width = attribute(node, "weight").shape
    is_direct = not outputs % DENSE_BLOCK and not width % DENSE_BLOCK and size(source(node)) > width
    return linear_as_conv(b, node) if is_int8(node) and is_direct else None


def fill_depthwise_blocks(graph: ir.Graph) -> None:
    """Add idle channels to ragged blocks, from the layers that make them to those that mix."""
    for node in [node for node in graph if is_int8(node) and is_one_to_one(node)]:
        channels = attribute(node, "groups")
        # A layer in the same space as an earlier one has been replaced with it.
        is_ragged = node.graph is not None and channels % DEPTHWISE_BLOCK
        if is_ragged and (space := SEPARABLE.around(result(node), 1)):
            branch(graph, space, [np.arange(channels + -channels % DEPTHWISE_BLOCK) % channels])


# These look for nodes that RULES take apart, and must not see the transposes that RULES add.
FIRST_RULES: Rules = {
    "AveragePool": [_resample_channels_last],
    "Clip": [integer_relu],
    "Conv": [_conv_on_interleaved_pixels],
    "Resize": [_resample_channels_last],
}
RULES: Rules = {
    "Affine": [decompose.affine],
    "Conv": [widen_groups, _thin_conv],
    "HardSwish": [_integer_activation],
    "Linear": [_direct_linear],
    "Normalize": [_root_mean_square_norm],
    "Sigmoid": [_integer_activation],
    "Silu": [integer_silu, decompose.silu],
}
