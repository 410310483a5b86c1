"""What a command or a runner file shows: AFRA's progress, one line for a failure, and none of its libraries' noise."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from afra.pipeline.failures import explain
from afra.schemas.errors import AfraError

# The C++ parts of TensorFlow, ML Metadata and gRPC read these when they are loaded.
_QUIET = {"TF_CPP_MIN_LOG_LEVEL": "3", "GLOG_minloglevel": "3", "GRPC_VERBOSITY": "NONE"}


def show_progress(verbose: bool = False) -> None:
    """Sends AFRA's log to standard error. Call it before importing TensorFlow."""
    logging.captureWarnings(True)
    if verbose:
        logging.basicConfig(level=logging.INFO, format="%(asctime)s %(name)s: %(message)s", force=True)
        return
    for name, value in _QUIET.items():
        os.environ.setdefault(name, value)
    handler = logging.StreamHandler()
    handler.addFilter(logging.Filter("afra"))
    logging.basicConfig(format="%(message)s", handlers=[handler], force=True)
    logging.getLogger("afra").setLevel(logging.INFO)


@contextmanager
def exit_on_failure() -> Iterator[None]:
    """Ends the process with the failure's message and exit status. Only a verbose log shows the traceback."""
    try:
        yield
    except Exception as error:
        logging.getLogger("traceback").info("The failure in full:", exc_info=True)
        failure = explain(error) or AfraError(f"{type(error).__name__}: {error}\n--verbose shows where it happened.")
        print(f"afra: {failure}", file=sys.stderr)
        sys.exit(failure.exit_status)
