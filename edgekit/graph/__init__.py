"""A model as a small set of float operators with fixed shapes, held in onnx_ir.

Every node has one output. Weights and settings are attributes, so a node's inputs are data.
`builder.py` defines the operators.
"""
