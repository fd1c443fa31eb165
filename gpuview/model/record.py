"""A frozen record for where a NamedTuple will not do: it may be generic, inherit, or cache."""

from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

if TYPE_CHECKING:
    # To mypy a Record is a frozen dataclass, so it checks the fields of every call.
    from dataclasses import replace as replace

    from typing_extensions import dataclass_transform
else:

    def dataclass_transform(**_options: bool) -> Any:
        return lambda cls: cls

    def replace(record: "Record", /, **changes: object) -> "Record":
        """A copy with these fields changed, and with nothing cached."""
        values = vars(record)
        return type(record)(**{name: values[name] for name in record._fields} | changes)


@dataclass_transform(frozen_default=True, eq_default=False)
class Record:
    """Declared like a dataclass. It compares by identity, as it may hold 100,000 rows.

    Dataclasses compile methods for each class, which slows every start down.
    """

    _fields: ClassVar[tuple[str, ...]] = ()
    _positional: ClassVar[tuple[str, ...]] = ()
    _defaults: ClassVar[dict[str, object]] = {}

    def __init_subclass__(cls, kw_only: bool = False) -> None:
        super().__init_subclass__()
        own = tuple(cls.__annotations__)
        cls._fields += own
        cls._positional += () if kw_only else own
        cls._defaults = cls._defaults | {name: vars(cls)[name] for name in own if name in vars(cls)}

    def __init__(self, *args: object, **named: object) -> None:
        given = dict(zip(self._positional, args, strict=False)) | named
        if len(given) != len(args) + len(named):
            raise TypeError(f"{type(self).__name__}: too many values for {list(given)}")
        values = self._defaults | given
        if wrong := values.keys() ^ self._fields:
            raise TypeError(f"{type(self).__name__}: missing or unknown fields {sorted(wrong)}")
        vars(self).update(values)
        self.__post_init__()

    def __post_init__(self) -> None:
        """Runs once the fields are set."""

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"{type(self).__name__} is frozen, so '{name}' cannot be set")
