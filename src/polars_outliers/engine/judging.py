"""Fitting and judging rows in memory, on whichever backend suits, and batch after batch."""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial
from typing import Literal, NamedTuple, TypeVar, get_args

import polars as pl

from polars_outliers.base import arguments, kernel_cache
from polars_outliers.base.arguments import Schema
from polars_outliers.base.batches import Batch, Batches
from polars_outliers.base.columns import col
from polars_outliers.base.statistics import answer_types
from polars_outliers.engine.backend import Backend
from polars_outliers.engine.eager import EagerVerdicts
from polars_outliers.engine.parameters import Basis, Measured, Parameters, learn, task_of
from polars_outliers.engine.polars.backend import PolarsBackend, measure
from polars_outliers.engine.polars.statistics import has_sums, is_native
from polars_outliers.engine.task import Task
from polars_outliers.rules.base import Scope

T = TypeVar("T")
BackendName = Literal["auto", "polars", "numba"]

# Counted in values that are learned from in groups, the kernels save the time that they take to
# load from the first size on, and to compile from the second. benchmarks/test_startup.py says so.
REPAYS_LOADING, REPAYS_COMPILING = 8_000_000, 250_000_000
# Polars takes this many times longer over a value whose fences vary by row.
_VARYING = 30
_values_seen = 0


class Work(NamedTuple):
    """What is asked of a backend: to learn parameters, to judge rows, or both."""

    learning: bool
    judging: bool


def check_backend(backend: BackendName) -> BackendName:
    """Refuse an unknown name."""
    return arguments.one_of("backend", backend, get_args(BackendName))


@lru_cache(maxsize=64)
def needs_kernels(task: Task, work: Work) -> bool:
    """Tell whether Polars alone can't do the work."""
    if work.learning and not all(map(is_native, task.requests)):
        return True
    scopes = {rule.scope for rule in task.judged_by}
    return work.judging and not scopes <= {Scope.GROUP, Scope.ROW}


def uses_kernels(task: Task, rows: int, backend: BackendName, work: Work) -> bool:
    """Choose the faster backend, counting the time that the kernels take to get ready."""
    if check_backend(backend) == "numba" or needs_kernels(task, work):
        return True
    if backend == "polars":
        return False
    values = rows * len(task.columns)
    # Sums differ between the backends in the last bit, and the same call must repeat exactly.
    if work.learning and any(map(has_sums, task.requests)):
        return values >= REPAYS_LOADING
    # A process that keeps coming back repays the loading too, so all its calls count.
    global _values_seen
    if not all(rule.scope is Scope.GROUP for rule in task.judged_by):
        values *= _VARYING
    _values_seen += values if task.by and work.learning else values // 3
    if kernel_cache.are_loaded() or _values_seen >= REPAYS_COMPILING:
        return True
    # Kernels that can be kept are compiled once, for all the later runs of a script.
    return _values_seen >= REPAYS_LOADING and kernel_cache.can_keep()


def fit(
    frame: pl.DataFrame | pl.LazyFrame, task: Task, backend: BackendName = "auto"
) -> Parameters:
    """Learn parameters for any frame."""
    work = Work(learning=True, judging=False)
    if isinstance(frame, pl.LazyFrame):
        if backend == "polars" and not (task.fallback or needs_kernels(task, work)):
            return learn(task, partial(measure, frame, task), for_others=True)
        frame = frame.select(map(col, task.reads)).collect()
    return learn(task, _choose(frame, task, backend, work).measure, for_others=True)


def judge(
    frame: pl.DataFrame,
    basis: Basis,
    backend: BackendName = "auto",
    tick_multiples: Mapping[str, int] | None = None,
) -> EagerVerdicts:
    """Judge rows by a model's parameters, or by what a task learns from these very rows."""
    work = Work(learning=isinstance(basis, Task), judging=True)
    chosen = _choose(frame, task_of(basis), backend, work)
    chosen.use(learn(basis, chosen.measure, for_others=False) if isinstance(basis, Task) else basis)
    return EagerVerdicts(chosen, tick_multiples or {})


def judge_nothing(schema: Schema, task: Task) -> EagerVerdicts:
    """Give verdicts on no rows, which show the types of a view's result. No kernel is loaded."""
    backend = PolarsBackend(pl.DataFrame(schema=schema), task)
    backend.use(blank(task))
    return EagerVerdicts(backend, {})


def blank(task: Task) -> Parameters:
    """Give the parameters of no rows."""

    def measure(grouped: bool) -> Measured:
        size = 0 if grouped and task.by else 1
        keys = pl.DataFrame(schema={key: task.dtypes[name] for key, name in task.keys.items()})
        tables = {
            request: pl.DataFrame(schema=answer_types(request)).clear(size)
            for request in task.requests
        }
        return Measured(keys, {request: table.to_dict() for request, table in tables.items()})

    return learn(task, measure, for_others=False)


def _choose(frame: pl.DataFrame, task: Task, backend: BackendName, work: Work) -> Backend:
    if not uses_kernels(task, frame.height, backend, work):
        return PolarsBackend(frame, task)
    from polars_outliers.engine.kernel.backend import KernelBackend

    return KernelBackend(frame, task)


def judge_batches(
    table: Batches,
    parameters: Parameters,
    view: Callable[[EagerVerdicts], T],
    backend: BackendName = "auto",
) -> Iterator[T]:
    """Give a view of the verdicts on each batch. Windows get batches of whole groups."""
    task, step = parameters.task, partial(_view_batch, parameters, view, backend)
    table = table.pipe(lambda rows: rows.select(map(col, task.reads)))
    return table.map_groups(step, task.by) if task.needs_neighbours else table.map(step)


def _view_batch(
    parameters: Parameters, view: Callable[[EagerVerdicts], T], backend: BackendName, batch: Batch
) -> T:
    return view(judge(batch.rows, parameters, backend))
