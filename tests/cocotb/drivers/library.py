"""A C program that uses an exported driver, with its port led to a cocotb testbench."""

import ctypes
import os

from cocotb.task import bridge

from tests.cocotb.bus import CocotbBus

WAIT_CYCLES = 10
_U32, _CONTEXT = ctypes.c_uint32, ctypes.c_void_p


class Port(ctypes.Structure):
    _fields_ = (
        ("context", _CONTEXT),
        ("read", ctypes.CFUNCTYPE(_U32, _CONTEXT, _U32)),
        ("write", ctypes.CFUNCTYPE(None, _CONTEXT, _U32, _U32)),
        ("wait", ctypes.CFUNCTYPE(ctypes.c_bool, _CONTEXT)),
    )


class Program:
    """`patience` is the number of waits after which the port gives up."""

    def __init__(self, bus: CocotbBus):
        self._library, self._bus = ctypes.CDLL(os.environ["C_PROGRAM"]), bus
        self._errors, self.patience = [], 0
        functions = {
            "read": lambda _, offset: int(bus.read_words(0, offset, 1)[0]),
            "write": lambda _, offset, word: bus.write_words(0, offset, [word]),
            "wait": self._wait,
        }
        types = dict(Port._fields_)
        self._port = Port(**{name: self.callback(types[name], f) for name, f in functions.items()})

    def callback(self, kind, function):
        """ctypes would print an exception and carry on, so `call` raises it afterwards."""

        def guarded(*arguments):
            try:
                return function(*arguments)
            except BaseException as error:
                self._errors.append(error)
                return 0

        return kind(guarded)

    async def call(self, name, *arguments, patience=2000):
        """The function's first argument is the port. NumPy arrays are passed as pointers."""
        self.patience = patience
        passed = [each.ctypes if hasattr(each, "ctypes") else each for each in arguments]
        function = getattr(self._library, name)
        result = await bridge(lambda: function(ctypes.byref(self._port), *passed))()
        if self._errors:
            raise self._errors[0]
        return result

    def _wait(self, _):
        self._bus.advance(WAIT_CYCLES * self._bus.period_ps)
        self.patience -= 1
        return self.patience > 0 and not self._errors


class Shared:
    """A NumPy array of bytes that C and a simulated bus both reach, from the address `base`."""

    def __init__(self, array, base):
        self._array, self._base = array, base

    def read(self, address, length):
        return self._place(address, length).tobytes()

    def write(self, address, data):
        self._place(address, len(data))[:] = list(data)

    def _place(self, address, length):
        assert 0 <= address - self._base <= len(self._array) - length, hex(address)
        return self._array[address - self._base :][:length]
