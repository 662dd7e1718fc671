"""The embedded models are handed the opening of a reply that has one typed output."""

import pytest
from dspy import lm15

from hmaw.models.local import with_reply_begun


def request_for(**outputs):
    schema = {"type": "object", "properties": {name: {"type": kind} for name, kind in outputs.items()}}
    config = lm15.Config(response_format={"type": "json_schema", "name": "reply", "schema": schema})
    return lm15.Request(model="m", messages=(lm15.Message.user("Hello"),), config=config)


@pytest.mark.parametrize(("kind", "opening"), [("string", '{"label": "'), ("integer", '{"label":')])
def test_a_lone_output_s_key_is_written_for_the_model(kind, opening):
    assert with_reply_begun(request_for(label=kind)).messages[1:] == (lm15.Message.assistant(opening),)


def test_other_requests_are_left_alone():
    for request in (request_for(reason="string", label="string"), request_for()):
        assert with_reply_begun(request) is request
