"""Running several devices at the same time."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial

from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

from edgekit.device_bench.device import Device, JobError, Trial
from edgekit.device_bench.local import LocalDevice
from edgekit.device_bench.sampling import DeviceBench
from edgekit.device_bench.workload import Workload
from edgekit.progress import stderr


@contextmanager
def a_thread_each(devices: Sequence[Device]) -> Iterator[ThreadPoolExecutor]:
    """Ctrl-C reaches only the main thread, which then has every device clean up."""
    with ThreadPoolExecutor(len(devices)) as pool:
        try:
            yield pool
        except BaseException:
            for device in devices:
                device.interrupt()
            raise


def run_together(benches: Sequence[DeviceBench]) -> None:
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn())
    # Redrawn only between trials, since a refreshing thread would disturb them.
    progress = Progress(
        *columns,
        console=stderr,
        transient=True,
        auto_refresh=False,
        redirect_stdout=False,
        disable=not stderr.is_terminal,
    )

    def show(task: TaskID, share: float) -> None:
        progress.start()
        progress.update(task, completed=min(share, 0.99), refresh=True)

    # Started by the first trial's end, so that it does not draw over ssh's questions.
    try:
        with a_thread_each([bench.device for bench in benches]) as pool:
            tasks = [progress.add_task(bench.device.name, total=1) for bench in benches]
            runs = [
                pool.submit(b.run, partial(show, t)) for b, t in zip(benches, tasks, strict=True)
            ]
            for run in runs:
                run.result()
    finally:
        progress.stop()


def run_on_host(workloads: Sequence[Workload], timeout: float) -> dict[Workload, Trial]:
    """This computer's outputs for each file that runs here."""
    references = {}
    with closing(LocalDevice(timeout)) as host:
        host.connect()
        for workload in workloads:
            with suppress(JobError):
                references[workload] = host.trial(workload, 1, 0, 0, outputs=True)
    return references
