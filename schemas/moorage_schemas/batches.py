"""The times, names and solvers of a batch of tasks."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, Tag

from moorage_schemas import limits
from moorage_schemas.fields import ONE, ONE_OR_MANY, Name, check_distinct


def _check_time(time: object, row: int, column: int | None = None) -> None:
    if isinstance(time, bool) or not isinstance(time, int | float):
        cause = "must be a number"
    elif time < 0:
        cause = f"must not be negative, but is {time}"
    elif time > limits.MAX_TASK_TIME:
        cause = f"is over the limit of {limits.MAX_TASK_TIME:,}"
    else:
        return
    raise ValueError(f"row {row}{f', column {column}' if column else ''} {cause}")


def _check_matrix(rows: object) -> object:
    if not isinstance(rows, list):
        return rows
    for row, times in enumerate(rows, 1):
        if not isinstance(times, list) or not times:
            raise ValueError(f"row {row} must be a list with a time for each machine")
        if len(times) != (width := len(rows[0])):
            cause = "is missing" if len(times) < width else "is extra"
            column = min(len(times), width) + 1
            raise ValueError(f"row {row}, column {column} {cause}: row 1 has {width}")
        if times.count(None) == width:
            raise ValueError(f"row {row} is null in every column: no machine can run that task")
        for column, time in enumerate(times, 1):
            if time is not None:
                _check_time(time, row, column)
    return rows


def _check_workloads(workloads: object) -> object:
    for row, workload in enumerate(workloads if isinstance(workloads, list) else (), 1):
        _check_time(workload, row)
    return workloads


def _check_names(names: list[str]) -> list[str]:
    check_distinct("name", names)
    return names


_SOME = Field(min_length=1, max_length=limits.MAX_TASKS, fail_fast=True)
Time = Annotated[float, Field(ge=0, le=limits.MAX_TASK_TIME, allow_inf_nan=False)]
Matrix = Annotated[list[list[Time | None]], _SOME, BeforeValidator(_check_matrix)]
Workloads = Annotated[list[Time], _SOME, BeforeValidator(_check_workloads)]
DistinctNames = Annotated[list[Name], _SOME, AfterValidator(_check_names)]
ReadyTimes = Annotated[
    Annotated[dict[Name, Time], Tag(ONE)] | Annotated[list[Time], _SOME, Tag("many")], ONE_OR_MANY
]
Solver = Literal["tempering", "struggle", "steady-state", "mct", "min-min", "ljfr-sjfr"]
SolveSeconds = Annotated[float, Field(gt=0, le=limits.MAX_SOLVE_SECONDS, allow_inf_nan=False)]
Steps = Annotated[int, Field(ge=1, le=limits.MAX_SOLVE_STEPS)]
Seed = Annotated[int, Field(ge=0, le=limits.MAX_SEED)]
Share = Annotated[float, Field(ge=0, le=1, allow_inf_nan=False)]
PartNumber = Annotated[int, Field(ge=1, le=limits.MAX_BATCH_PARTS)]
