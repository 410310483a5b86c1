"""A few customers for the report to show, each at their last basket of the test period."""

from typing import NamedTuple

import numpy as np

from afra.evaluation.cases import Cases

CUSTOMERS = 3
_SHOWN_HISTORY = 6
_SHORT_HISTORY = 3


class Event(NamedTuple):
    entity: int
    item: int
    action: int
    time: int


class SampleCustomer(NamedTuple):
    priority: tuple[bool, int]
    history: list[Event]  # the last few events
    earlier: int  # how many came before those
    chosen: list[Event]  # the basket's cases
    lists: np.ndarray  # [models, LIST_LENGTH] what they would have been shown just before


def first_few(customers: list[SampleCustomer]) -> list[SampleCustomer]:
    return sorted(customers, key=lambda customer: customer.priority)[:CUSTOMERS]


def sample_customers(cases: Cases, lists: np.ndarray) -> list[SampleCustomer]:
    """Drawn by hash and never by how well a model did. Those who have a history to show come first."""
    block = cases.block

    def events(indices: np.ndarray) -> list[Event]:
        columns = (block.entity, block.item, block.action, block.time)
        return [Event(*row) for row in zip(*(column[indices].tolist() for column in columns), strict=True)]

    firsts = np.flatnonzero(cases.opens_basket & ~cases.scripted)
    firsts = firsts[np.diff(block.user[cases.event[firsts]], append=-1) != 0]
    ends = block.basket_start[cases.event[firsts]]
    short, users = block.position[ends] < _SHORT_HISTORY, cases.user_hash[firsts]
    customers = []
    for at in np.lexsort((users, short))[:CUSTOMERS]:
        case, before = firsts[at], int(block.position[ends[at]])
        history = events(np.arange(ends[at] - min(before, _SHOWN_HISTORY), ends[at]))
        chosen = events(cases.event[cases.basket == cases.basket[case]])
        priority = (bool(short[at]), int(users[at]))
        customers.append(SampleCustomer(priority, history, before - len(history), chosen, lists[case].copy()))
    return customers
