"""Serve, rate, optimise, compare and serve again, through a real server and a real MLflow store."""

import signal
from pathlib import Path

import httpx
import mlflow
import pytest

import hmaw
from hmaw.evals import load, load_conversations
from hmaw.testing import LoopbackServer
from hmaw.tracking import trace, tracking_uri

POLICY = "You help {customer}, on the {{plan}} plan.\n\n" + "\n".join(
    f"- Rule {n}: keep to clause {n}." for n in range(200)
)
LESSON = "If someone reports a fault, apologise first."


def script(chat):
    if "new_instructions" in chat.system:
        return LESSON if "Not even an apology" in chat.last else "Carry on."
    if "rubric" in chat.system:
        return {"reason": "So.", "grade": 5 if "Sorry" in chat.last.rpartition("Answer:")[2] else 1}
    is_polite = LESSON in chat.system or int(chat.last.split()[-1]) % 3 == 0
    return f"{'Sorry' if is_polite else 'Okay'}, about {chat.last}"


def test_the_whole_loop(run, launch, free_port, eventually):
    Path("policy.txt").write_text(POLICY)
    Path("home").mkdir()
    tracking_uri()  # It copies an empty store there, which spares the server making the tables.

    def serve(*arguments):
        port = free_port()
        process = launch("hmaw", "serve", *arguments, "--port", port)
        client = httpx.Client(base_url=f"http://127.0.0.1:{port}/v1", timeout=60)
        eventually(lambda: client.get("/models").is_success)
        return process, client

    def ask(client, number):
        body = {"messages": [{"role": "user", "content": f"fault {number}"}]}
        return client.post(
            "/chat/completions", json=body | {"metadata": {"customer": f"C{number}", "plan": "{customer}"}}
        )

    with LoopbackServer(script) as upstream:
        model = "--model", "m", "--api-base", upstream.url
        seed = "assistant", "--system-prompt", "policy.txt", "--template"
        process, client = serve(*seed, "--trace", *model)
        for reply in [ask(client, number).json() for number in range(48)]:
            is_polite = reply["choices"][0]["message"]["content"].startswith("Sorry")
            said = {"rating": "up"} if is_polite else {"rating": "down", "comment": "Not even an apology!"}
            assert client.post("/feedback", json={"id": reply["id"], **said}).is_success
        for body, status in [({"id": f"chatcmpl-{'0' * 32}", "rating": 1}, 404), ({"id": "' OR 1", "rating": 1}, 400)]:
            assert client.post("/feedback", json=body).status_code == status
        assert (
            client.post("/chat/completions", json={"messages": [{"role": "user", "content": "Hi"}]}).status_code == 400
        )
        client.close()
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0

        data = "traces:/hmaw", "--team", *seed, *model, "--no-track", "--json"
        assert run("judge", *data, "--out", "judge.json").json()["after"]["score"] == 1
        report = run("optimize", *data, "--judge", "judge.json", "--optimizer", "gepa", "--out", "better.json").json()
        assert (report["accepted"], [each["text"] for each in report["lessons"]]) == (True, [LESSON])
        assert report["notes"][0].startswith("The judge agrees with 100%")

        sides = "--team", "better.json", "--against", *seed, "--judge", "judge.json", "--split", "test"
        compared = run("eval", "traces:/hmaw", *sides, *model, "--no-track", "--json").json()
        assert (compared["score"], compared["gain_ci"][0] > 0) == (1, True)

        process, client = serve("better.json")
        assert ask(client, 100).json()["choices"][0]["message"]["content"] == "Sorry, about fault 100"
        client.close()
    assert hmaw.load("better.json").agents["assistant"].instructions == f"{POLICY}\n\n{LESSON}"
    filled = POLICY.replace("{customer}", "C100").replace("{{plan}}", "{customer}")
    system = {"role": "system", "content": f"{filled}\n\n{LESSON}"}
    assert upstream.requests[-1].messages == [system, {"role": "user", "content": "fault 100"}]


def test_rows_load_from_any_traces_with_their_feedback_and_expectations(configure, monkeypatch):
    configure("Paris")
    with trace():
        hmaw.Single("question -> answer")("Capital of Italy?")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri())
    client = mlflow.MlflowClient()
    (found,) = client.search_traces(locations=[client.get_experiment_by_name("hmaw").experiment_id])
    person = mlflow.entities.AssessmentSource("HUMAN", "someone")
    mlflow.log_feedback(trace_id=found.info.trace_id, name="liked", value=False, rationale="Wrong land.", source=person)
    mlflow.log_feedback(trace_id=found.info.trace_id, name="a program's", value=True)
    mlflow.log_expectation(trace_id=found.info.trace_id, name="expected_response", value="Rome")
    (row,) = load("traces:/hmaw")
    assert dict(row.inputs().items()) == {"question": "Capital of Italy?"}
    assert dict(row.labels().items()) == {
        "expected_response": "Rome",
        "logged_reply": "Paris",
        "rating": 0,
        "comment": "Wrong land.",
    }

    asked = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
    experiment = client.create_experiment("autologged", Path("artifacts").absolute().as_uri())
    span = mlflow.start_span_no_context(
        "Completions", inputs={"model": "m", "messages": asked}, experiment_id=experiment
    )
    span.end({"choices": [{"message": {"role": "assistant", "content": "Hello."}}]})
    mlflow.flush_trace_async_logging()
    logs = load_conversations("traces:/autologged")
    assert (logs.seed.system_prompt, logs.rows[0].messages, logs.rows[0].logged_reply) == (
        "Be brief.",
        asked[1:],
        "Hello.",
    )
    picture = {"type": "input_image", "image_url": "data:image/png;base64,aGVsbG8="}
    request = {"model": "m", "instructions": "Be brief.", "input": [{"role": "user", "content": [picture]}]}
    said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "A cat."}]}
    experiment = client.create_experiment("responses", Path("artifacts").absolute().as_uri())
    for name, value in (("rating", 1.0), ("comment", "4")):
        span = mlflow.start_span_no_context("Responses", inputs=request, experiment_id=experiment)
        span.end({"object": "response", "output": [{"type": "reasoning", "summary": []}, said], "store": False})
        mlflow.flush_trace_async_logging()
        mlflow.log_feedback(trace_id=span.trace_id, name=name, value=value, source=person)
    rows = load_conversations("traces:/responses").rows
    assert rows[0].messages[0]["content"][0]["image_url"]["url"] == picture["image_url"]
    assert [row.logged_reply for row in (rows[0], load("traces:/responses")[0])] == ["A cat."] * 2
    assert [(row.rating, row.comment) for row in rows] == [(1, ""), (None, "4")]
    with pytest.raises(hmaw.InputError, match="no experiment named 'other'"):
        load("traces:/other")
