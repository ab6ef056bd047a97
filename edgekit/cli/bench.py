"""edgekit bench"""

from pathlib import Path
from typing import Annotated, Any

import typer

from edgekit.cli.common import Json, Verbose, show, show_json, table
from edgekit.cli.data_options import Images
from edgekit.cli.devices import Python
from edgekit.cli.source_options import parse_numbers


def _option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text)


def bench(
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[FILE]...",
            help=".tflite and .onnx files, or folders of them. Default: exports/.",
        ),
    ] = None,
    device: Annotated[
        list[str] | None,
        _option("DEVICE", "cpu (default), ssh://USER@HOST[:PORT] or adb[:SERIAL]. Repeatable."),
    ] = None,
    threads: Annotated[
        list[str] | None, _option("N[,N...]", "Threads, or a sweep such as 1,2,4. Default: 1.")
    ] = None,
    seconds: Annotated[float, _option("S", "About the longest that one file is sampled.")] = 4.0,
    sustain: Annotated[
        str | None, _option("TIME", "Then run each file for this long, such as 10min.")
    ] = None,
    frame: Annotated[
        Path | None, _option("PHOTO", "Run on this photo, and time the whole frame too.")
    ] = None,
    profile: Annotated[bool, typer.Option("--profile", help="Time each kind of operator.")] = False,
    data: Annotated[Path | None, _option("DIR", "Labelled images to score each file on.")] = None,
    images: Images = None,
    input_shape: Annotated[
        list[str] | None, _option("C,H,W", "Sizes that a file leaves open. Once for each input.")
    ] = None,
    max_latency: Annotated[
        list[str] | None, _option("TIME", "Budget for the median (10ms), or p90:, p95:, p99:25ms.")
    ] = None,
    max_memory: Annotated[
        list[str] | None, _option("SIZE", "Budget for the model's peak (20MB), or process:90MB.")
    ] = None,
    max_size: Annotated[str | None, _option("SIZE", "Budget for the file, such as 1MB.")] = None,
    max_params: Annotated[str | None, _option("N", "Budget for parameters, such as 500k.")] = None,
    max_flops: Annotated[
        str | None, _option("N", "Budget in FLOPs (1G), or in multiply-adds (500MMACs).")
    ] = None,
    html: Annotated[Path | None, _option("FILE", "Write a page with charts.", "--html")] = None,
    markdown: Annotated[Path | None, _option("FILE", "Write the tables as Markdown.")] = None,
    csv: Annotated[Path | None, _option("FILE", "Write one row a measurement.", "--csv")] = None,
    python: Python = "python3",
    benchmark_model: Annotated[
        Path | None, _option("FILE", "Android's benchmark_model. Default: Google's, downloaded.")
    ] = None,
    timeout: Annotated[float, _option("S", "Give up on a silent device or model after.")] = 60.0,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Measure latency and memory here, on a board or on a phone."""
    from edgekit.device_bench.tables import tabulate
    from edgekit.pipeline import bench as pipeline
    from edgekit.progress import note

    report = pipeline.bench(
        files or (),
        devices=device or (),
        threads=parse_numbers(",".join(threads or ["1"]), int, "--threads", "4 or 1,2,4"),
        seconds=seconds,
        sustain=sustain or 0,
        frame=frame,
        profile=profile,
        data=data,
        images=images,
        input_shape=[
            parse_numbers(s, int, "--input-shape", "3,224,224") for s in input_shape or ()
        ],
        max_latency=max_latency or (),
        max_memory=max_memory or (),
        max_size=max_size,
        max_params=max_params,
        max_flops=max_flops,
        html=html,
        markdown=markdown,
        csv=csv,
        python=python,
        benchmark_model=benchmark_model,
        timeout=timeout,
    )
    if json:
        show_json(report)
    else:
        for section in tabulate(report):
            # Units go under their names, so that the table fits 80 columns.
            headings = (c.replace(" ms", "\nms").replace(" MB", "\nMB") for c in section.columns)
            grid = table(*headings, text_columns=section.text_columns)
            grid.collapse_padding = True
            for column in grid.columns[section.text_columns :]:
                column.no_wrap = True
            for row in section.rows:
                grid.add_row(*row)
            show(section.title, *[grid] * bool(section.rows), *section.lines, "")
    for text in report.notes:
        note(text)
    for path in filter(None, (html, markdown, csv)):
        note(f"Wrote {path}")
    report.check()
