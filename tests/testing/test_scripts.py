import dspy
import pytest

import hmaw
from hmaw.testing import Fault, LoopbackServer, ScriptedLM


def test_a_list_is_played_in_order_and_then_runs_out():
    team = hmaw.Single("q -> answer", model=ScriptedLM(["one", "two"]))
    assert [team(q="?").answer for _ in range(2)] == ["one", "two"]
    with pytest.raises(hmaw.RunError, match="has 2 replies"):
        team(q="?")


@pytest.mark.parametrize("status", [400, 401, 429, 500])
def test_a_fault_is_the_same_error_in_process_and_through_a_socket(status):
    errors = []
    with LoopbackServer(Fault(status)) as server:
        for lm in (ScriptedLM(Fault(status)), hmaw.lm("m", api_base=server.url)):
            with pytest.raises(dspy.LMError) as caught:
                lm.copy(num_retries=0, cache=False)("hi")
            errors.append(caught.type)
    assert errors[0] is errors[1]
