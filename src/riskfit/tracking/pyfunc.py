"""A run's predictor as an MLflow model. Logged models name this module, so it must keep its name."""

import tempfile
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import riskfit

if TYPE_CHECKING:
    from mlflow import MlflowClient

    from riskfit.jobs.runs import Record

NAME = "model"


class _Served:
    def __init__(self, predictor: Any) -> None:
        self.predictor = predictor

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        return self.predictor.predict(model_input)


def _load_pyfunc(path: str) -> _Served:
    """What `mlflow.pyfunc.load_model` calls."""
    return _Served(riskfit.load(Path(path)))


def log_model(client: "MlflowClient", experiment: str, run_id: str, saved: Path, record: "Record") -> None:
    """Log the `model/` folder as it is, at runs:/ID/model. Nothing in it is loaded."""
    from mlflow.entities import LoggedModelOutput
    from mlflow.models import Model, ModelSignature
    from mlflow.pyfunc import save_model
    from mlflow.types.schema import AnyType, ColSpec, Schema

    assert record.model is not None
    # Any type: MLflow would refuse whole numbers for a double, and the predictor checks its input itself.
    inputs = [ColSpec(AnyType(), name) for name in record.model.columns or {}]
    # MLflow drops a column that the signature lacks, and rows that share an ID are decided together.
    if inputs and record.model.id_column not in (None, *(record.model.columns or ())):
        inputs.append(ColSpec(AnyType(), record.model.id_column, required=False))
    model_id = client.create_logged_model(experiment, NAME, run_id).model_id
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*input example")  # an example would be a user's row
        save_model(
            Path(scratch, NAME),
            loader_module=__name__,
            data_path=str(saved),
            mlflow_model=Model(run_id=run_id, model_id=model_id),
            signature=ModelSignature(Schema(inputs)) if inputs else None,  # type: ignore[arg-type]
            metadata=record.model.model_dump(),
            pip_requirements=[f"riskfit=={record.versions['riskfit']}"],
        )
        client.log_model_artifacts(model_id, str(Path(scratch, NAME)))
    client.finalize_logged_model(model_id, "READY")
    client.log_outputs(run_id, [LoggedModelOutput(model_id, 0)])
