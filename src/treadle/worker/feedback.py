"""What the end of an attempt tells the limits of its job."""

from treadle.events.logs import logger
from treadle.jobs.spec import Spec
from treadle.model.exchanges import Effect, Feedback
from treadle.model.retry import key_snooze_of
from treadle.model.time import micros
from treadle.support.errors import ErrorInfo

SUCCESS = Feedback(Effect.SUCCESS)


def feedback_on(spec: Spec, error: BaseException, info: ErrorInfo | None = None) -> Feedback | None:
    """`info` describes the error if it failed the attempt, which a `Snooze` does not."""
    if (seconds := key_snooze_of(error)) is not None:
        if not spec.limits:
            logger.warning(
                "%s raised Snooze(whole_key=True) but has no key, so no other job waits; "
                "give it a Concurrency, a Throttle or a Breaker",
                spec.name,
            )
        return Feedback(Effect.SNOOZE, micros(seconds))
    if not (info and (breaker := spec.breaker)):
        return None
    try:
        counts = breaker._counts(error, info)
    except BaseException:
        logger.exception("the `on` of %s's breaker failed, so the error counts", spec.name)
        counts = True
    cooldown = max(1, micros(breaker.cooldown))
    return Feedback(Effect.FAILURE, cooldown, breaker.failures) if counts else None
