import numpy as np
import pytest

from afra.evaluation.export_checks import catch_up_fault, check_export
from afra.schemas.errors import AfraError
from tests.evaluation.shop import CONFIG, listed, popular, shop_events, successor


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda request: [], "empty"),
        (lambda request: [] if "item_id" in request else listed(0), "empty"),
        (lambda request: [("o1", np.nan if "item_id" in request else 1.0)], "not finite"),
    ],
)
def test_an_export_must_give_finite_lists(shop, stage, rule, message):
    check_export(shop.dataset, stage.export(successor))
    with pytest.raises(AfraError, match=message):
        check_export(shop.dataset, stage.export(rule))


def test_without_times_an_export_is_checked_by_the_servers_clock(make_shop, stage):
    events = shop_events(20).rename(columns={"timestamp": "step"})
    shop = make_shop(events, events=CONFIG["events"] | {"order": "step"})
    check_export(shop.dataset, stage.export(lambda request: [] if "now" in request else listed(0)))


@pytest.mark.parametrize(
    ("rule", "fault"),
    [
        (successor, None),
        (popular, "clearly worse overall"),
        (lambda request: successor(request) if "item_id" in request else listed(10), "clearly worse"),
        (lambda request: [("o1", np.nan)], "not finite"),
    ],
)
def test_catching_up_must_not_make_a_model_worse(shop, stage, rule, fault):
    found = catch_up_fault(shop.dataset, stage.export(successor), stage.export(rule))
    assert fault in found if fault else found is None
