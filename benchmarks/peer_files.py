"""Build the peers' files of some models. It runs in the peers' own environment.

    python peer_files.py float FOLDER SOURCE...    litert-torch's file of seeded weights, timed
    python peer_files.py all FOLDER SOURCE...      every peer's files of trained weights

`all` calibrates on FOLDER/NAME-calibration.npy. Files that exist are kept.
"""

import json
import sys
import time
import traceback
from pathlib import Path
from unittest import mock

import litert_torch
import numpy as np
import subjects
import torch


def litert_float(model, shape, path):
    litert_torch.convert(model, (torch.rand(1, *shape),)).export(str(path))


def litert_int8(float_path, path, images, setting):
    from ai_edge_quantizer import calibrator, quantizer, recipe
    from ai_edge_quantizer.utils import qsv_utils

    tool = quantizer.Quantizer(str(float_path))
    ranges = None
    if setting == "dynamic":
        tool.load_quantization_recipe(recipe.dynamic_wi8_afp32())
    else:
        tool.load_quantization_recipe(recipe.static_wi8_ai8())
        start = calibrator.Calibrator.__init__

        def with_update(self, *arguments, **keywords):
            # The default is a moving average of each image's range; Quantizer has no option.
            if setting == "minmax":
                keywords["qsv_update_func"] = qsv_utils.min_max_update
            start(self, *arguments, **keywords)

        with mock.patch.object(calibrator.Calibrator, "__init__", with_update):
            feed = {"serving_default": [{"args_0": image[None]} for image in images]}
            ranges = tool.calibrate(feed, num_threads=1)
    path.write_bytes(tool.quantize(ranges).quantized_model)


def onnx_float(model, shape, path):
    example = (torch.rand(1, *shape),)
    torch.onnx.export(model, example, path, input_names=["x"], external_data=False, verbose=False)


def ort_static(float_path, path, images):
    from onnxruntime import quantization

    feeds = iter({"x": image[None]} for image in images)
    reader = type("Reader", (), {"get_next": lambda self: next(feeds, None)})()
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(
        float_path, path, reader, per_channel=True, activation_type=unsigned
    )


def nncf_mixed(float_path, path, images):
    import nncf
    import onnx

    data = nncf.Dataset([{"x": image[None]} for image in images])
    model = nncf.quantize(onnx.load(float_path), data, preset=nncf.QuantizationPreset.MIXED)
    onnx.save(model, path)


def attempt(path, build):
    """One peer's failure is a result too, and must not cost the others theirs."""
    record = path.with_suffix(path.suffix + ".json")
    if not record.exists():
        started = time.perf_counter(), time.process_time()
        try:
            build(path)
            seconds, cpu_seconds = (
                time.perf_counter() - started[0],
                time.process_time() - started[1],
            )
            record.write_text(json.dumps({"seconds": seconds, "cpu_seconds": cpu_seconds}))
        except Exception:
            record.write_text(json.dumps({"error": traceback.format_exc()}))


def build_all(source, folder):
    name, (model, shape) = subjects.file_stem(source), subjects.trained(source)
    images = np.load(folder / f"{name}-calibration.npy")
    tflite, onnx = folder / f"{name}-litert-float.tflite", folder / f"{name}-ort-float.onnx"
    attempt(tflite, lambda path: litert_float(model, shape, path))
    for setting in ("static", "minmax", "dynamic"):
        target = folder / f"{name}-litert-{setting}.tflite"
        attempt(target, lambda path, setting=setting: litert_int8(tflite, path, images, setting))
    attempt(onnx, lambda path: onnx_float(model, shape, path))
    attempt(folder / f"{name}-ort-static.onnx", lambda path: ort_static(onnx, path, images))
    attempt(folder / f"{name}-nncf.onnx", lambda path: nncf_mixed(onnx, path, images))


def build_float(source, folder):
    model, shape = subjects.seeded(source)
    target = folder / f"{subjects.file_stem(source)}-litert-float.tflite"
    attempt(target, lambda path: litert_float(model, shape, path))


if __name__ == "__main__":
    mode, folder, *sources = sys.argv[1:]
    for source in sources:
        {"all": build_all, "float": build_float}[mode](source, Path(folder))
