"""What `edgekit export` prints."""

from typing import TYPE_CHECKING

from edgekit.cli import box_options
from edgekit.cli.common import show, table
from edgekit.errors import some_of

if TYPE_CHECKING:
    from edgekit.pipeline.export import Export, ExportedFile


def summarise(result: "Export") -> None:
    show(f"Model    {result.name} ({result.task})")
    show(f"Weights  {result.weights} ({result.weights_hash})")
    if result.labels:
        show(f"Classes  {len(result.labels)}: {some_of(result.labels)}")
    for title, tensors in (("Input", result.inputs), ("Output", result.outputs)):
        show(*(f"{title:9}{t.name}: {t.dtype} {list(t.shape)}" for t in tensors))
    if result.limits:
        show(*box_options.summary(result.limits))
    if result.terms:
        show(f"Terms    {result.terms}")
    files = table("File", "Size", "Error", "Latency", "Needs")
    for file in result.files:
        size, latency = f"{file.size_bytes / 1e6:.2f} MB", f"{file.latency_ms:.2f} ms"
        files.add_row(str(file.path), size, f"{file.error:.1e}", latency, file.oldest_runtime)
    show("", files, "", "Error is the largest difference from the source, over its largest output.")
    for file in result.files:
        _show_verdict(file, result.shipped_plan)
    if result.layer_plot:
        show(f"The layers are plotted in {result.layer_plot}.")
    if any(file.verdict for file in result.files):
        for file in (f for f in result.files if f.path in result.recommended.values()):
            reason = "" if file.verdict else ", the float file: INT8 does not pay on this CPU"
            show(f"The fastest .{file.format} here is {file.path}{reason}.")
    for path in result.leftovers:
        show(f"{path} is left over from other weights. Export it again, or delete it.")


def _show_verdict(file: "ExportedFile", beforehand: bool) -> None:
    if (verdict := file.verdict) is None:
        return
    loss, when = verdict.loss, " beforehand" if beforehand else ""
    show(
        f"{file.path.name} loses about {loss.points:.2f} +/- {loss.standard_error:.2f} points, "
        f"judged{when} by {loss.measure} on {loss.images} photos that it was neither trained nor "
        "calibrated on."
    )
    worst_first = sorted(verdict.layers, key=lambda layer: -layer.error_share)
    for precision, title in (("float", "float"), ("dynamic", "dynamic-range INT8")):
        if kept := [layer for layer in worst_first if layer.precision == precision]:
            show(
                f"  In {title}, since they would cause {sum(k.error_share for k in kept):.1%} of "
                f"the error: {some_of([k.path or 'forward' for k in kept])}."
            )
    if verdict.int8_share < 1:
        show(f"  {verdict.int8_share:.0%} of the multiply-adds are on integers.")
    if file.layers:
        rows = table("Layer", "Precision", "Error share", "Time", text_columns=2)
        for row in file.layers:
            rows.add_row(row.path, row.precision, f"{row.error_share:.1%}", f"{row.ms:.3f} ms")
        show("", rows, "")
