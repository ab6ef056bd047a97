"""The models that the two papers study, with the figures that they publish."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Subject:
    name: str
    # None where neither timm nor torchvision has it.
    model: str | None
    options: dict[str, Any] = field(default_factory=dict)
    # By column of the report.
    published: dict[str, float] = field(default_factory=dict)
    size: int = 224
    classes: int = 5

    @property
    def detects(self) -> bool:
        return self.model == "fmcsnet"


def _rival(name: str, model: str | None, *figures: float) -> Subject:
    columns = ("Weighted F1", "Parameters", "Multiply-adds (M)", "Size (MiB)")
    return Subject(name, model, {}, dict(zip(columns, figures, strict=True)))


def _ablation(name: str, f1: float, thousands: int, **options: Any) -> Subject:
    return Subject(name, "veloxnet", options, {"Weighted F1": f1, "Parameters": 1000 * thousands})


def _detector(name: str, published: dict[str, float] | None = None, **options: Any) -> Subject:
    return Subject(name, "fmcsnet", options, published or {}, size=320, classes=20)


# Table III. The paper names no variants, so each is the one nearest to its parameter count.
COMPARISON = [
    _rival("veloxnet", "veloxnet", 81.57, 399_366, 461, 1.52),
    _rival("squeezenet", "torchvision:squeezenet1_0", 75.25, 740_970, 806, 2.85),
    _rival("shufflenet", "torchvision:shufflenet_v2_x1_0", 73.45, 1_258_729, 152, 4.86),
    _rival("mobilenetv1", "timm:mobilenetv1_100", 73.13, 3_212_101, 588, 12.34),
    _rival("mobilenetv2", "torchvision:mobilenet_v2", 72.94, 2_230_277, 326, 8.64),
    _rival("mobilenetv3", "timm:mobilenetv3_large_100", 63.96, 3_660_573, 233, 14.06),
    _rival("efficientnet", "timm:efficientnet_b0", 67.60, 3_812_005, 396, 14.69),
    _rival("gmlp", "timm:gmlp_s16_224", 52.74, 19_179_017, 4443, 73.16),
    _rival("convnext", "timm:convnext_tiny", 62.86, 27_823_973, 4455, 106.14),
    _rival("convnextv2", "timm:convnextv2_tiny", 73.94, 27_870_341, 4455, 106.32),
    _rival("fastervit", None, 39.96, 3_168_005, 612, 12.09),
    _rival("edgevit", None, 71.74, 2_856_197, 554, 10.90),
]
# Table VI, and the two other readings of the gate.
ABLATIONS = [
    _ablation("no-gate", 77.83, 385, gate="none"),
    _ablation("no-residual", 74.19, 399, residual=False),
    _ablation("no-layernorm", 78.42, 399, norm=False),
    _ablation("4-blocks", 76.90, 204, depth=4),
    _ablation("6-blocks", 79.35, 302, depth=6),
    _ablation("width-96", 75.61, 152, width=96),
    _ablation("width-128", 78.94, 270, width=128),
    _ablation("width-192", 81.23, 605, width=192),
    Subject("pointwise-gate", "veloxnet", {"gate": "pointwise"}),
    Subject("dense-gate", "veloxnet", {"gate": "dense"}),
]
DETECTORS = [
    _detector("fmcsnet", {"mAP": 37.6, "Parameters": 600_000, "Multiply-adds (M)": 450}),
    _detector("no-shiftmlp", shift_mlp=False),
    _detector("no-pgconv", pgconv=False),
    _detector("neither", {"mAP": 35.4}, pgconv=False, shift_mlp=False),
]
