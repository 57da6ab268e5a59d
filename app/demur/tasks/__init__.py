"""What differs between classification and regression once a network has been sampled."""

from typing import Any

from demur.decision.policy import Policy
from demur.table.schema import Schema
from demur.tasks.base import Task
from demur.tasks.classification import ClassificationTask
from demur.tasks.regression import RegressionTask

_TASK_TYPES: dict[str, type[Task[Any, Any]]] = {"classification": ClassificationTask, "regression": RegressionTask}


def create_task(schema: Schema, policy: Policy) -> Task[Any, Any]:
    """Return the task that applies `policy` to predictions of the target of `schema`."""
    return _TASK_TYPES[schema.task](schema.classes, policy)
