"""Reading ONNX into the graph's own operators."""
