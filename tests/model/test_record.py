from functools import cached_property
from typing import Generic, TypeVar

import pytest

from gpuview.model.record import Record, replace

T = TypeVar("T")


class Box(Record, Generic[T]):
    content: T
    count: int = 1

    @cached_property
    def twice(self):
        return 2 * self.count


class Parcel(Box[str], kw_only=True):
    address: str


def test_fields_are_given_in_order_or_by_name_and_inherited():
    assert vars(Box[str]("pen")) == {"content": "pen", "count": 1}
    assert vars(Parcel("pen", 3, address="here")) == {
        "content": "pen",
        "count": 3,
        "address": "here",
    }


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: Box(), "content"),
        (lambda: Box("pen", colour="red"), "colour"),
        (lambda: Box("pen", content="ink"), "content"),
        (lambda: Parcel("pen", 3, "here"), "Parcel"),
        (lambda: replace(Box("pen"), twice=4), "twice"),
    ],
)
def test_wrong_fields_are_refused(make, named):
    with pytest.raises(TypeError, match=named):
        make()


def test_a_record_is_frozen_and_equal_only_to_itself():
    box = Box("pen")
    with pytest.raises(AttributeError, match="count"):
        box.count = 2
    assert len({box, box, Box("pen")}) == 2


def test_a_copy_works_out_its_cached_values_anew():
    parcel = Parcel("pen", address="here")
    assert parcel.twice == 2
    copy = replace(parcel, count=5)
    assert (copy.twice, copy.address, parcel.count) == (10, "here", 1)
