import pytest

from twinear.common.migration import migrate
from twinear.errors import ModelError

STEPS = [lambda record: {"seconds": record["ms"] / 1000}, lambda record: {"length": record["seconds"]}]


@pytest.mark.parametrize(("version", "record"), [(1, {"ms": 1500}), (2, {"seconds": 1.5}), (3, {"length": 1.5})])
def test_each_version_goes_through_the_steps_after_it(version, record):
    assert migrate(record, version, STEPS, "a.json") == {"length": 1.5}


@pytest.mark.parametrize(
    ("version", "message"), [(4, "Upgrade twinear"), *((version, "damaged") for version in (1, 0, None, "1", True))]
)
def test_only_a_newer_version_asks_for_an_upgrade(version, message):
    with pytest.raises(ModelError, match=message):
        migrate({}, version, STEPS, "a.json", ModelError)
