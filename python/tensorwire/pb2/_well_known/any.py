"""The methods of `google.protobuf.Any`."""

from typing import Any

from .._message import full_name_of


class AnyMethods:
    """What `google.protobuf.Any` has beyond its fields."""

    __slots__ = ()

    def Pack(
        self: Any, msg: Any, type_url_prefix: str = "type.googleapis.com/", deterministic: bool | None = None
    ) -> None:
        self.value = msg.SerializeToString(deterministic=deterministic)
        self.type_url = f"{type_url_prefix.removesuffix('/')}/{full_name_of(type(msg))}"

    def Unpack(self: Any, msg: Any) -> bool:
        """Parse the value into `msg` and return True, if it is of that type."""
        if matches := self.type_url.endswith(f"/{full_name_of(type(msg))}"):
            msg.ParseFromString(self.value)
        return bool(matches)

    def TypeName(self: Any) -> str:
        return str(self.type_url.rpartition("/")[2])

    def Is(self: Any, descriptor: Any) -> bool:
        return bool(self.type_url.endswith(f"/{descriptor.full_name}"))
