"""Chooses what a new model is compared with: the served version, or that version as it was evaluated."""

import time
from dataclasses import dataclass, replace
from typing import NamedTuple

from upath import UPath

from afra.evaluation.case_profile import CaseProfile
from afra.schemas.catalogue import NO_TIME, Catalogue
from afra.schemas.errors import InputError
from afra.schemas.model_card import ModelCard, is_whole, read_card


class Served(NamedTuple):
    version: UPath  # the numbered folder under serving/
    evaluated: UPath | None  # the same training before it caught up, unless that has been deleted


@dataclass(frozen=True)
class Reference:
    version: int  # the number of the served version
    kind: str = ""
    fault: str = ""  # why that version is of no use any more
    learned_beyond_log: int | None = None  # the time up to which it has learned, if the log ends before that
    export: str | None = None  # what to ask; None if there is nothing to which any case is new
    as_evaluated: bool = False  # the export is the evaluated version
    seen_until: int = NO_TIME  # the export may have learned the cases up to this time


def choose_reference(served: Served, catalogue: Catalogue, profile: CaseProfile, leave_last: bool) -> Reference:
    """The served version itself wherever (almost) all cases are new to it.

    If it has learned from more of the test period, it knows the rest better than any model can that stops before the
    period. Then its evaluated version, which stopped as early, is the fair one.
    """
    number = int(served.version.name)
    try:
        card = read_card(served.version)
    except InputError as error:
        return Reference(number, fault=str(error))

    def learned_until(model: ModelCard) -> int | None:
        if model.learned_until is None or not catalogue.timed:
            return None
        # An event that was dated in the future, and has left the log since, must not block every later run.
        # A version's number is the time at which it was pushed.
        return number if model.learned_until > time.time() >= profile.log_end else model.learned_until

    until, evaluated = learned_until(card), _readable_card(served.evaluated)
    reference = Reference(number, card.kind, learned_beyond_log=until if until and until > profile.log_end else None)
    if card.entities[0] != catalogue.target.name:
        return replace(reference, fault=f"it recommends `{card.entities[0]}`")
    cases_are_new = until is not None and until < profile.early_time and not leave_last
    if evaluated and not cases_are_new:
        as_evaluated = replace(reference, export=str(served.evaluated), as_evaluated=True)
        # A user's last event of today was held out of an earlier `leave_last` run too, or had not happened.
        if evaluated.leave_last and leave_last:
            return as_evaluated
        if (evaluated_until := learned_until(evaluated)) is not None:
            return replace(as_evaluated, seen_until=evaluated_until)
    return reference if until is None else replace(reference, export=str(served.version), seen_until=until)


def _readable_card(model: UPath | None) -> ModelCard | None:
    try:
        return read_card(model) if model and is_whole(model) else None
    except InputError:
        return None
