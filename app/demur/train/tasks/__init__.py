"""What differs between classification and regression in training, apart from the likelihood itself."""

from typing import Any

from demur.table.schema import Schema
from demur.train.tasks.base import TaskTrainer
from demur.train.tasks.classification import ClassificationTrainer
from demur.train.tasks.regression import RegressionTrainer


def create_trainer(schema: Schema) -> TaskTrainer[Any]:
    return (ClassificationTrainer if schema.task == "classification" else RegressionTrainer)(schema)
