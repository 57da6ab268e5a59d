"""Request and response schemas for the OpenAPI document. The prediction routes do not use them at run time."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, NonNegativeInt, create_model

from demur.config import MAX_SAMPLES
from demur.errors import ErrorDetail
from demur.output_fields import OPTIONAL_OUTPUTS, OUTPUT_FIELDS
from demur.serve.protocols.v2_inputs import DATATYPES

Cell = float | str | bool | None


class PredictionOptions(BaseModel):
    samples: int | None = Field(None, ge=1, le=MAX_SAMPLES, description="Rounded up to the model's default.")
    monitor: bool | None = Field(True, description="False excludes a what-if request from the prediction metrics.")


class PredictRequest(PredictionOptions, extra="forbid"):
    instances: list[dict[str, Any] | list[Cell]] = Field(
        min_length=1, description="Rows, by column name or in the order of `GET /model`. `null` is a missing value."
    )
    include: list[Annotated[str, Field(json_schema_extra={"enum": list(OPTIONAL_OUTPUTS)})]] | None = None


def _create_prediction_schema(name: str, task: str) -> type[BaseModel]:
    fields: dict[str, Any] = {
        field.name: (field.json_type, Field(None if field.is_optional else ..., description=field.description))
        for field in OUTPUT_FIELDS[task]
    }
    return create_model(name, **fields)


Prediction = _create_prediction_schema("Prediction", "classification")
RegressionPrediction = _create_prediction_schema("RegressionPrediction", "regression")
_OUTPUT_NAMES = list(dict.fromkeys(field.name for fields in OUTPUT_FIELDS.values() for field in fields))


class PredictResponse(BaseModel):
    model: str
    version: str
    samples: int
    calibrated: bool = Field(description="Whether the thresholds were fitted on held-out rows.")
    predictions: list[Prediction] | list[RegressionPrediction]  # type: ignore[valid-type]


class InputParameters(BaseModel):
    binary_data_size: int | None = Field(None, ge=0, description="Replaces `data`: the byte count after the JSON.")


class InputTensor(BaseModel):
    name: str = Field(description="`input` for the whole table, or a column's name.")
    shape: list[NonNegativeInt] = Field(min_length=1, max_length=2)
    datatype: str = Field(json_schema_extra={"enum": list(DATATYPES)})
    data: list[Cell] | list[list[Cell]] | None = None
    parameters: InputParameters | None = None


class OutputParameters(BaseModel):
    binary_data: bool | None = None


class RequestedOutput(BaseModel):
    name: str = Field(json_schema_extra={"enum": list(_OUTPUT_NAMES)})
    parameters: OutputParameters | None = None


class InferParameters(PredictionOptions):
    binary_data_output: bool | None = False


class InferRequest(BaseModel):
    """With `Inference-Header-Content-Length`, binary tensor data follows this JSON."""

    id: str | None = None
    inputs: list[InputTensor] = Field(min_length=1)
    outputs: list[RequestedOutput] | None = Field(
        None, description=f"By default, all except {', '.join(OPTIONAL_OUTPUTS)}."
    )
    parameters: InferParameters | None = None


class OutputTensor(BaseModel):
    name: str
    shape: list[int]
    datatype: Literal["BYTES", "FP32", "FP64", "BOOL"]
    data: list[float] | list[str] | list[bool]


class InferResponse(BaseModel):
    id: str | None = None
    model_name: str
    model_version: str
    parameters: dict[str, int | bool] = Field(description="`samples` and `calibrated`.")
    outputs: list[OutputTensor]


class Error(BaseModel):
    error: str = Field(description="A message for a person. It may change between releases.")
    code: str = Field(description="A stable identifier for programs, such as `queue_full`.")
    details: list[ErrorDetail]
