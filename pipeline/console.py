"""What a command or a runner file shows: AFRA's progress, one line for a failure, and none of its libraries' noise."""

import faulthandler
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from afra.pipeline.failures import explain, unforeseen


def show_progress(verbose: bool = False) -> None:
    """Sends AFRA's log to standard error."""
    logging.captureWarnings(True)
    if verbose:
        logging.basicConfig(level=logging.INFO, format="%(asctime)s %(name)s: %(message)s", force=True)
        return
    if sys.stderr is sys.__stderr__:
        _silence_native_code()
    handler = logging.StreamHandler()
    handler.addFilter(logging.Filter("afra"))
    logging.basicConfig(format="%(message)s", handlers=[handler], force=True)
    logging.getLogger("afra").setLevel(logging.INFO)


def _silence_native_code() -> None:
    """TensorFlow's C++ writes straight to descriptor 2, some of it at any log level. Python keeps the real one."""
    sys.stderr = os.fdopen(os.dup(2), "w", buffering=1, errors="backslashreplace")
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    faulthandler.enable(sys.stderr)  # so that a crash in there is not silent too


@contextmanager
def exit_on_failure() -> Iterator[None]:
    """Ends the process with the failure's message and exit status. Only a verbose log shows the traceback."""
    try:
        yield
    except Exception as error:
        logging.getLogger("traceback").info("The failure in full:", exc_info=True)
        failure = explain(error) or unforeseen(error)
        print(f"afra: {failure}", file=sys.stderr)
        sys.exit(failure.exit_status)
