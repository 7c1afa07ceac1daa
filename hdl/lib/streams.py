"""The streams that join the parts of every block."""

from typing import Any

from amaranth.hdl import Shape, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

# Amaranth makes an interface's members at run time, out of a type checker's sight.
Port = Any


class Channel(wiring.Signature):
    """A stream under the rules of `amaranth.lib.stream`, with a member for each field.

    One wide payload would have compiled simulators pack and unpack it at every hop.
    """

    def __init__(self, **fields: Any) -> None:
        self.fields = fields
        members = {name: Out(shape) for name, shape in fields.items()}
        super().__init__({"valid": Out(1), "ready": In(1), **members})

    def bits(self, field: str) -> int:
        return int(Shape.cast(self.fields[field]).width)

    def copy(self, target: Port, source: Port) -> list[Any]:
        """Assignments of each field."""
        return [getattr(target, name).eq(getattr(source, name)) for name in self.fields]


def fires(port: Port) -> Value:
    transfer: Value = port.valid & port.ready
    return transfer


def stream_of(payload: Any, *, always_ready: bool = False) -> stream.Signature:
    """Amaranth's own, whose annotation admits neither a width nor a layout."""
    return stream.Signature(payload, always_ready=always_ready)
