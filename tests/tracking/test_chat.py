"""A logged team as one of MLflow's chat models."""

import json

import mlflow
import pytest
from mlflow.pyfunc.scoring_server import invocations

import hmaw
from hmaw._util import mlflow_store as store
from hmaw.testing import LoopbackServer
from hmaw.tracking import log_model

MESSAGES = [{"role": "system", "content": "Be kind."}, {"role": "user", "content": "Why?"}]


def test_a_logged_team_takes_messages_and_streams_and_still_takes_rows(configure):
    with LoopbackServer("Because it is so.") as upstream:
        configure(hmaw.lm("m", api_base=upstream.url))
        address = log_model(hmaw.Single("question -> answer"))
        with store.as_default():
            model = mlflow.pyfunc.load_model(address)
        reply = model.predict({"messages": MESSAGES, "temperature": 0})
        assert reply["choices"][0]["message"]["content"] == "Because it is so."
        assert "Be kind." in upstream.requests[0].text
        assert upstream.requests[0].body["temperature"] == 0

        pieces = [each["choices"][0]["delta"].get("content") for each in model.predict_stream({"messages": MESSAGES})]
        assert "".join(filter(None, pieces)) == "Because it is so."
        assert upstream.requests[1].body["stream"]

        body = json.dumps({"messages": MESSAGES, "max_tokens": 50, "stop": [" it"]})
        served = invocations(body, "application/json", model, model.metadata.get_input_schema())
        assert json.loads(served.response)["choices"][0]["message"]["content"] == "Because"

        assert model.predict([{"question": "Why?"}]) == [{"answer": "Because it is so."}]
        with pytest.raises(hmaw.InputError, match="question"):
            model.predict([{"query": "Why?"}])
