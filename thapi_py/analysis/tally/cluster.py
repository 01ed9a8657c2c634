"""Reduces a trace's hosts on a Dask cluster, whose workers see the trace under the same path."""

from __future__ import annotations

import logging
from collections.abc import Iterator

from thapi_py.analysis.tally import hosts
from thapi_py.analysis.tally.options import TallyOptions
from thapi_py.base.errors import ThapiError
from thapi_py.base.parallel import Progress
from thapi_py.base.version import __version__
from thapi_py.ingest import ReadOptions, work_units
from thapi_py.store import job_state
from thapi_py.store.sources import TraceFiles


def reduce_on(
    address: str,
    files: TraceFiles,
    options: TallyOptions,
    reading: ReadOptions,
    on_progress: Progress,
) -> Iterator[hosts.Reduced]:
    seconds = job_state.timeout()  # to wait for the scheduler, and for its first worker
    try:
        from distributed import Client
    except ImportError:
        raise ThapiError("--scheduler needs Dask; run `pip install 'dask[distributed]'`") from None

    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    try:
        client = Client(address, timeout=seconds, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise ThapiError(f"cannot reach a Dask scheduler at {address} ({error}); check the address") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=seconds)
        except TimeoutError:
            raise ThapiError(f"the scheduler at {address} has no workers; start some") from None
        units = work_units(files)
        futures = [client.submit(_reduce, _Task(each, options, reading), pure=False) for each in units]
        for unit in units:
            try:
                reduced = futures.pop(0).result()
            except ThapiError as error:
                raise ThapiError(f"on a worker: {error}") from None
            except Exception as error:
                raise ThapiError(
                    f"the cluster failed ({error!r}); its scheduler and workers need thapi-py {__version__}"
                ) from None
            on_progress(unit.size())
            yield reduced


class _Task:
    """A work unit and its options. It is not a dataclass, which Dask would search for futures and rebuild."""

    def __init__(self, unit: TraceFiles, options: TallyOptions, reading: ReadOptions) -> None:
        self.arguments, self.version = (unit, options, reading), __version__


def _reduce(task: _Task) -> hosts.Reduced:
    if task.version != __version__:
        raise ThapiError(f"it has thapi-py {__version__}; install {task.version} there too")
    return hosts.reduce(*task.arguments, lambda _: None)
