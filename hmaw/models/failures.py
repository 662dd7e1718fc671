"""Which failures a run can outlive."""

import dspy


class Refused(dspy.AdapterParseError):
    """The model declined to answer, which counts as a reply that cannot be read."""

    reason = "The model refused."


def is_retryable(failure: dspy.LMError) -> bool:
    """Whether to send the same request again. OpenAI's own client does after a 409, and DSPy does not."""
    return dspy.is_retryable_lm_error(failure) or failure.status == 409


def is_row_level(failure: dspy.LMError) -> bool:
    """Whether another request might fare better: the fault may pass, or may lie in this request's content."""
    return type(failure) is dspy.LMInvalidRequestError or is_retryable(failure)


def is_bad_reply(failure: Exception) -> bool:
    """Whether a failure is the team's own doing, and so a wrong answer rather than an outage."""
    return isinstance(failure, dspy.AdapterParseError | dspy.ContextWindowExceededError)
