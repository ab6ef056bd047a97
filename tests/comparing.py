"""Comparing exported files with PyTorch, and looking inside them."""

import numpy as np
import onnx
import torch
from ai_edge_litert import schema_py_generated as schema
from torch.utils._pytree import tree_leaves

PRODUCTS = {"CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "BATCH_MATMUL"}
PRODUCTS |= {"Conv", "ConvTranspose", "Gemm", "MatMul"}
BUILTIN_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items()}


@torch.no_grad()
def torch_outputs(model, *inputs):
    return [leaf.numpy() for leaf in tree_leaves(model(*(x.clone() for x in inputs)))]


def signal_to_noise(found, expected):
    return 10 * np.log10(np.sum(expected**2) / np.sum((found - expected) ** 2))


def tflite_operators(path):
    """The name of each operator, and the tensors that it reads and writes."""
    model = schema.ModelT.InitFromPackedBuf(path.read_bytes())
    tensors = model.subgraphs[0].tensors
    return [
        (
            BUILTIN_NAMES[model.operatorCodes[op.opcodeIndex].builtinCode],
            [tensors[index] for index in (*op.inputs, *op.outputs)],
        )
        for op in model.subgraphs[0].operators
    ]


def float_products(path):
    """The convolutions and matrix products of a file that do not run on integers."""
    if path.suffix == ".tflite":
        return [
            name
            for name, tensors in tflite_operators(path)
            if name in PRODUCTS and any(t.type == schema.TensorType.FLOAT32 for t in tensors)
        ]
    nodes = onnx.load(path).graph.node
    integers = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
    return [n.op_type for n in nodes if n.op_type in PRODUCTS and not set(n.input) <= integers]
