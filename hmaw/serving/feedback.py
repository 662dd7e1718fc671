"""A person's rating of a reply, and their comment on it."""

from typing import Annotated, Any, Literal, Protocol, Self, runtime_checkable

import anyio
from fastapi import FastAPI
from pydantic import BaseModel, ConfigDict, Field, model_validator

from hmaw.errors import HmawError
from hmaw.serving.errors import ApiError
from hmaw.turns.recording import observers

LONGEST_COMMENT = 10_000


@runtime_checkable
class FeedbackKeeper(Protocol):
    """An observer of team calls that also keeps feedback on them, as `hmaw.tracking.trace` installs."""

    def add_feedback(self, reply_id: str, rating: float | None, comment: str) -> str | None:
        """Keep the feedback, and return the id of the reply's trace, or None if there is none."""


class Feedback(BaseModel):
    model_config = ConfigDict(extra="forbid", str_min_length=0)

    id: str = Field(pattern=r"^chatcmpl-[0-9a-f]{32}$", description="The id of the reply.")
    rating: Literal["up", "down"] | Annotated[float, Field(ge=0, le=1)] | None = None
    comment: str = Field("", max_length=LONGEST_COMMENT)

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.rating is None and not self.comment.strip():
            raise ValueError("give a rating, a comment, or both")
        return self


def add_feedback_route(app: FastAPI, keyed: list[Any]) -> None:
    @app.post("/v1/feedback", dependencies=keyed)
    async def feedback(given: Feedback) -> dict[str, str]:
        """Keep a rating and a comment with the trace of a reply. The latest rating of a reply stands."""
        keepers = [each for each in list[object](observers.values()) if isinstance(each, FeedbackKeeper)]
        if not keepers:
            raise ApiError(409, "not_recording", "This server records no replies to rate. Start it with --trace.")
        rating = float(given.rating == "up") if isinstance(given.rating, str) else given.rating
        try:
            trace_id = await anyio.to_thread.run_sync(keepers[0].add_feedback, given.id, rating, given.comment)
        except HmawError as error:
            raise ApiError.of(error) from None
        if trace_id is None:
            raise ApiError(404, "reply_not_found", "No reply with that id was recorded.", "id")
        return {"id": given.id, "trace_id": trace_id}
