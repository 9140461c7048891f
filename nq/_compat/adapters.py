"""Released classes whose successors have other argument names."""

from typing import Any

from nq.data.records.page_records import TrainingRecord


class _SameInstances(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, cls.__mro__[1])


class Record(TrainingRecord, metaclass=_SameInstances):
    def __new__(cls, epoch: int, label: Any, order: float, luck: float, serialized: bytes) -> Any:
        return TrainingRecord(epoch, label, order, luck, serialized)
