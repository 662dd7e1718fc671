"""The server's routes."""

import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Any

import anyio
import dspy
import pydantic
from fastapi import Depends, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

import hmaw
from hmaw._util.text import clip, to_json
from hmaw.errors import InputError, check_count
from hmaw.inputs import Inputs, model_of, values_in
from hmaw.models.limits.gate import Gate
from hmaw.programs.program import as_team
from hmaw.serving import completions
from hmaw.serving.admission import Admission
from hmaw.serving.errors import ApiError, json_response
from hmaw.serving.feedback import add_feedback_route
from hmaw.serving.requests import ChatRequest
from hmaw.serving.runner import TeamQuery, TeamRunner
from hmaw.signatures import instructions_of
from hmaw.team import Team
from hmaw.usage import Usage

_ERRORS: dict[int | str, dict[str, Any]] = {"4XX": {"description": "An error, in OpenAI's shape."}}


def create_app(
    team: Team | dspy.Module,
    *,
    name: str | None = None,
    api_key: str | None = None,
    concurrency: int = 8,
    max_queue: int = 256,
    max_body: int = 1 << 20,
    timeout: float = 300,
    max_calls: int | None = None,
    max_cost: float | None = None,
    cache: bool = False,
    transcripts: bool = False,
) -> FastAPI:
    """Make an ASGI application that serves a team or a DSPy program, on DSPy's configured model or else its own.

    Args:
        name: What `/v1/models` calls it. The default is the team's name.
        api_key: What clients must send. Without one, only requests addressed to loopback are answered.
        concurrency: The most requests to models in flight at once.
        max_queue: How many further clients may wait. The next gets a 429.
        max_body: In bytes. A larger request gets a 413.
        timeout: Seconds for a request, its wait included. Then it gets a 504.
        max_calls: The most requests to send to models while it runs. Then clients get a 429.
        max_cost: The most US dollars to spend while it runs. Then clients get a 429.
        cache: Whether to keep models' replies on disk, and reuse them for any client.
        transcripts: Whether any client may ask for a run's transcript, with all that agents and their tools said.
    """
    team = as_team(team)
    needs_model = any(agent.runs_here and not agent.own_model for agent in team.agents.values())
    if needs_model and not (dspy.settings.lm or team.default_model):
        raise InputError("This team has no model. Configure one, or load it with model=.")
    if not (api_key is None or (api_key.isascii() and api_key.isprintable() and api_key.split() == [api_key])):
        raise InputError("The server's key must be one word of ASCII.")
    check_count("concurrency", concurrency)
    check_count("max_queue", max_queue, 0)
    check_count("max_body", max_body)
    if not (isinstance(timeout, int | float) and timeout > 0):
        raise InputError(f"timeout must be a number of seconds above 0; got {timeout!r}.")
    limits = Gate(concurrency=concurrency, max_calls=max_calls, max_cost=max_cost, plans=False)
    runner = TeamRunner(team, limits, max_queue=max_queue, timeout=timeout, cache=cache)

    app = FastAPI(title=name or team.name, version=hmaw.__version__, redoc_url=None, responses=_ERRORS)
    app.state.timeout = timeout
    app.state.withheld = [name for name in team.signature.output_fields if name not in runner.fields]
    app.add_middleware(Admission, api_key=api_key, max_body=max_body)
    for kind in (ApiError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _refuse)
    keyed = [Depends(HTTPBearer(auto_error=False))] if api_key else []  # For the docs. `Admission` checks it.
    inputs = Inputs(team.signature)
    _add_openai_routes(app, runner, inputs, keyed)
    _add_typed_route(app, runner, inputs, keyed, transcripts)
    add_feedback_route(app, keyed)

    @app.get("/health")
    async def health() -> Response:
        """Whether the server can answer, and how many requests it holds. No model is asked."""
        if fault := runner.fault:
            return json_response({"status": "unavailable", "reason": fault, "requests": runner.accepted}, 503)
        return json_response({"status": "ok", "requests": runner.accepted})

    return app


def _add_openai_routes(app: FastAPI, runner: TeamRunner, inputs: Inputs, keyed: list[Any]) -> None:
    card = {"id": app.title, "object": "model", "created": int(time.time()), "owned_by": "hmaw"}

    @app.post("/v1/chat/completions", dependencies=keyed)
    async def chat(request: ChatRequest) -> Response:
        """OpenAI's chat completions. The usage is the whole team's."""
        query = request.query(runner.team.signature, inputs)
        if not request.stream:
            return CancelledOnDisconnect(partial(completions.unstreamed, runner, query, app.title))
        with_usage = bool(request.stream_options and request.stream_options.include_usage)
        return CancelledOnDisconnect(partial(completions.streamed, runner, query, app.title, with_usage))

    @app.get("/v1/models", dependencies=keyed)
    async def models() -> dict[str, Any]:
        return {"object": "list", "data": [card]}

    @app.get("/v1/models/{name:path}", dependencies=keyed)
    async def model(name: str) -> dict[str, Any]:
        if name != app.title:
            raise ApiError(404, "model_not_found", f"This server has only {app.title}.", "model")
        return card


def _add_typed_route(app: FastAPI, runner: TeamRunner, inputs: Inputs, keyed: list[Any], transcripts: bool) -> None:
    signature = runner.team.signature
    shape = pydantic.create_model(
        "Run",
        id=(str, ...),
        outputs=(model_of("Outputs", {name: signature.output_fields[name] for name in runner.fields}), ...),
        usage=(Usage, ...),
        transcript=(list[dict[str, Any]] | None, None),
    )

    async def run(
        body: inputs.model,  # type: ignore[name-defined]
        transcript: Annotated[
            bool, Query(description="Whether to return every agent's turns, if that is allowed.")
        ] = False,
    ) -> Response:
        if transcript and not transcripts:
            message = "This server shows no transcripts. Its operator can allow them with --transcripts."
            raise ApiError(403, "transcripts_forbidden", message, "transcript")

        async def work(send: Send) -> Response:
            query = TeamQuery(values_in(body))
            result, outputs, usage, _ = await runner.run(query)
            reply = {"id": query.id, "outputs": outputs, "usage": usage}
            return json_response(to_json(reply | ({"transcript": result.transcript.to_list()} if transcript else {})))

        return CancelledOnDisconnect(work)

    # Indented, because the docs page reads a description as Markdown.
    about = "\n".join(f"    {line}" for line in [signature.signature, *instructions_of(signature).splitlines()])
    app.post("/v1/run", dependencies=keyed, responses={200: {"model": shape}}, description=f"The team:\n\n{about}")(run)


class CancelledOnDisconnect(Response):
    """A response that `work` makes, or sends itself. The work is cancelled if the client leaves."""

    def __init__(self, work: Callable[[Send], Awaitable[Response | None]]) -> None:
        super().__init__()
        self._work = work

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def watch() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            group.cancel_scope.cancel()

        response = None
        async with anyio.create_task_group() as group:
            group.start_soon(watch)
            try:
                response = await self._work(send)
            except Exception as failure:
                response = ApiError.of(failure).response()
            group.cancel_scope.cancel()
        if response:
            await response(scope, receive, send)


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        problem = error.errors()[0]
        is_json = problem["type"] != "json_invalid"
        place = clip(".".join(map(str, problem["loc"][1:])), 100) if is_json else ""
        error = ApiError(400, "invalid_value", f"{place or 'The body'}: {problem['msg']}.", place or None)
    elif isinstance(error, HTTPException):
        hint = " The routes are listed at /docs, and a client's base URL ends in /v1." * (error.status_code != 400)
        error = ApiError(error.status_code, "invalid_request", f"{error.detail}.{hint}")
    return ApiError.of(error).response()
