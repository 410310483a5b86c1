"""Failures that the user can act on. The command prints their message without a traceback."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

_BEAM_SUFFIX = re.compile(r" \[while running '.*", re.DOTALL)
# A Beam worker in another process sends back its traceback as text, which ends with the error.
_FROM_WORKER = re.compile(r".*^afra\.schemas\.errors\.(\w+): (.*)", re.DOTALL | re.MULTILINE)


class AfraError(Exception):
    exit_status = 1


class InputError(AfraError):
    """A config, table or request is wrong. The message names the file, the column or key, and the cause."""

    exit_status = 2


class RefusedError(AfraError):
    """The run finished, and the gate refused its first model."""

    exit_status = 3


@contextmanager
def explained_by(explain: Callable[[BaseException], AfraError | None]) -> Iterator[None]:
    """Raises what `explain` makes of a failure, or else the failure itself."""
    try:
        yield
    except Exception as error:
        if explained := explain(error):
            raise explained from error
        raise


def worker_errors() -> AbstractContextManager[None]:
    """Around a Beam pipeline: an AfraError that a worker raised comes out as it went in, whatever the runner."""
    return explained_by(find_afra_error)


def find_afra_error(error: BaseException) -> AfraError | None:
    for cause in causes(error):
        text = _BEAM_SUFFIX.sub("", str(cause)).strip()
        if isinstance(cause, AfraError):
            return type(cause)(text)
        if sent := _FROM_WORKER.match(text):
            return {"InputError": InputError, "RefusedError": RefusedError}.get(sent[1], AfraError)(sent[2])
    return None


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error, then the one that it was raised from, and so on."""
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__
