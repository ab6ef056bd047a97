"""The models that the benchmarks export. The peers' environment imports this file too."""

import timm
import torch
import torch.nn.functional as F
import torchvision
from torch import nn

NORMS = (nn.modules.batchnorm._BatchNorm, nn.LayerNorm, nn.GroupNorm)


def _create(source: str, pretrained: bool) -> tuple[nn.Module, tuple[int, ...]]:
    library, name = source.split(":")
    if library == "timm":
        model = timm.create_model(name, pretrained=pretrained)
        return model, tuple(model.pretrained_cfg["input_size"])
    segments = name in torchvision.models.list_models(torchvision.models.segmentation)
    options = {"weights_backbone": None} if segments else {}
    return torchvision.models.get_model(name, **options), (3, 224, 224)


@torch.no_grad()
def seeded(source: str) -> tuple[nn.Module, tuple[int, ...]]:
    """Random weights under which every branch counts: no zero gain, and live norm statistics."""
    torch.manual_seed(0)
    model, shape = _create(source, pretrained=False)
    for parameter in model.parameters():
        if parameter.abs().max() < 1e-3:
            is_vector = parameter.numel() == max(parameter.shape, default=1)
            parameter.normal_(0.2 if is_vector else 0, 0.05)
    for norm in (module for module in model.modules() if isinstance(module, NORMS)):
        norm.momentum = 1.0
        if norm.weight is not None:
            norm.weight.mul_(torch.empty_like(norm.weight).uniform_(0.7, 1.3))
    shading = F.interpolate(torch.randn(2, shape[0], 12, 12), shape[1:], mode="bilinear")
    model.train()(shading + 0.2 * torch.randn(2, *shape))
    for name, buffer in model.named_buffers():
        if name.endswith("running_var"):
            # Two images say little about the variance of a pooled feature.
            buffer.add_(0.1 * buffer.mean() + 1e-3)
    return model.eval(), shape


def trained(source: str) -> tuple[nn.Module, tuple[int, ...]]:
    if ":" in source:
        model, shape = _create(source, pretrained=True)
        return model.eval(), shape
    from edgekit.networks.checkpoint import load_checkpoint
    from edgekit.networks.registry import BUILT_IN

    weights, info = load_checkpoint(BUILT_IN[source].weights)
    arguments = {k: v for k, v in info.details["architecture"].items() if k != "model"}
    model = BUILT_IN[source].build(**arguments)
    model.load_state_dict(weights)
    if info.task == "detect":
        # litert-torch fails on a named tuple.
        model.register_forward_hook(lambda module, inputs, outputs: tuple(outputs))
    return model.eval(), (3, info.preprocessing.height, info.preprocessing.width)


def file_stem(source: str) -> str:
    return source.split(":")[-1].split(".")[0]
