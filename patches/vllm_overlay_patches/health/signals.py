"""Finds the handler of a signal. `signal.getsignal` does not see handlers that a native library has set."""

import ctypes

_ADDRESS = ctypes.c_void_p
_get = ctypes.PYFUNCTYPE(_ADDRESS, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
_set = ctypes.PYFUNCTYPE(_ADDRESS, ctypes.c_int, _ADDRESS)(("PyOS_setsig", ctypes.pythonapi))


def handler_of(number: int) -> int | None:
    """Returns the handler's address, or None for the default action."""
    address: int | None = _get(number)
    return address


def set_handler(number: int, address: int) -> None:
    _set(number, address)


def library_of(address: int) -> str:
    found = (ctypes.c_char_p * 4)()  # a Dl_info, which starts with the file's name
    ctypes.CDLL(None).dladdr(_ADDRESS(address), found)
    return (found[0] or b"").decode(errors="replace")
