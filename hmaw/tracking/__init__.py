"""MLflow: runs, models, the prompt registry and traces. MLflow itself is imported only when one is used."""

from hmaw._util.mlflow_store import tracking_uri
from hmaw.tracking.models import log_model
from hmaw.tracking.prompts import pull_prompts, push_prompts
from hmaw.tracking.traces import trace

__all__ = ["log_model", "pull_prompts", "push_prompts", "trace", "tracking_uri"]
