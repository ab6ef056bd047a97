def train() -> None:
    """Train a model."""
