"""Released classes whose successors have other argument names."""

from typing import Any

from nq.data.records.page_records import TrainingRecord

_FIELDS = {"order": "shuffle_key", "luck": "sample_key"}


class _SameAsBase(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, cls.__mro__[1])

    def __subclasscheck__(cls, subclass: type) -> bool:
        return issubclass(subclass, cls.__mro__[1])


class Record(TrainingRecord, metaclass=_SameAsBase):
    def __new__(cls, epoch: int, label: Any, order: float, luck: float, serialized: bytes) -> Any:
        return TrainingRecord(epoch, label, order, luck, serialized)


class _Fields(dict):
    def __missing__(self, name: str) -> Any:
        return self[_FIELDS[name]]


def _as_dict(record: TrainingRecord) -> _Fields:
    return _Fields(zip(record._fields, record, strict=True))


def _replace(record: TrainingRecord, **fields: Any) -> TrainingRecord:
    return TrainingRecord(**_as_dict(record) | {_FIELDS.get(k, k): v for k, v in fields.items()})


# A named tuple's own methods take the old names too, once the old module is imported.
TrainingRecord._asdict, TrainingRecord._replace = _as_dict, _replace  # type: ignore[assignment, method-assign]
