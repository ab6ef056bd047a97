"""Remake the INT8 plans that ship with a built-in model's weights.

    python scripts/make_plans.py veloxnet --data aider-split.csv --images AIDER
    python scripts/make_plans.py fmcsnet --data VOC2007_TRAINVAL

It calibrates on the run's training photos and judges on its validation photos. Run it after a
change to the weights, the graph's passes or the quantizer; tests/test_shipped.py says when.
"""

import argparse
import tempfile
from pathlib import Path

from edgekit.networks.loading import load_source
from edgekit.networks.registry import BUILT_IN
from edgekit.pipeline.calibration_data import choose_photos
from edgekit.pipeline.conversion import WRITERS
from edgekit.pipeline.export_job import ExportJob
from edgekit.pipeline.int8_search import find_plans
from edgekit.pipeline.shipped_plans import save_plan

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", choices=BUILT_IN)
parser.add_argument("--data", type=Path, required=True)
parser.add_argument("--images", type=Path)
parser.add_argument("--max-drop", type=float, default=1.0)
options = parser.parse_args()

with tempfile.TemporaryDirectory() as folder:
    source, scratch = load_source(options.model), Path(folder)
    photos = choose_photos(options.data, options.images, source.info, scratch)
    job = ExportJob(source, options.model, {}, photos, scratch)
    reference = job.stage_float("tflite").session
    settings = photos, options.max_drop, False, scratch
    for kind, plan in find_plans(job.graph, job.info, list(WRITERS), reference, *settings).items():
        save_plan(BUILT_IN[options.model].calibration, kind, plan, job.info)
        print(kind, plan.verdict.loss, f"{plan.verdict.int8_share:.1%} of the work in INT8")
