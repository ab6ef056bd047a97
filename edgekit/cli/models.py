from edgekit.cli.common import Json, Verbose, show, show_json, table


def models(json: Json = False, verbose: Verbose = False) -> None:
    """List the built-in models, the checkpoints in runs/ and the files in exports/."""
    from edgekit.pipeline.models import models

    entries = models()
    if json:
        return show_json(entries)
    listing = table(
        "Source", "Kind", "Task", "About", "Input", "Classes", "Parameters", text_columns=4
    )
    for entry in entries:
        listing.add_row(
            entry.source,
            entry.kind,
            entry.task,
            entry.summary,
            ",".join(map(str, entry.input_shape or "-")),
            str(len(entry.labels) or "-"),
            f"{entry.parameters:,}" if entry.parameters else "-",
        )
    terms = [f"{e.source}: {e.terms}" for e in entries if e.kind == "built-in" and e.terms]
    others = "Other sources: timm:NAME, torchvision:NAME, file.py:factory, a .pt2, an .onnx."
    show(listing, "", *terms, others)
