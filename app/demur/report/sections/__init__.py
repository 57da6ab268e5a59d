"""What differs between classification and regression in an evaluation. page/ has a template for each task."""

from typing import Any

from demur.report.sections.base import TaskSection
from demur.report.sections.classification import ClassificationSection
from demur.report.sections.regression import RegressionSection

SECTION_TYPES: dict[str, type[TaskSection[Any, Any]]] = {
    "classification": ClassificationSection,
    "regression": RegressionSection,
}
