"""Models from timm."""

from torch import nn


def create_feature_extractor(
    source: str,
) -> tuple[nn.Module, list[int], tuple[float, ...], tuple[float, ...]]:
    """A pretrained model that returns its last two feature maps; their widths; its mean and std."""
    import timm

    model = timm.create_model(
        source.removeprefix("timm:"), pretrained=True, features_only=True, out_indices=(-2, -1)
    )
    config = model.pretrained_cfg
    return model.eval(), model.feature_info.channels(), config["mean"], config["std"]
