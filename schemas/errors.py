"""Failures that the user can act on. The command prints their message without a traceback."""


class AfraError(Exception):
    exit_status = 1


class InputError(AfraError):
    """A config, table or request is wrong. The message names the file, the column or key, and the cause."""

    exit_status = 2


class RefusedError(AfraError):
    """The run finished, and the gate refused its first model."""

    exit_status = 3
