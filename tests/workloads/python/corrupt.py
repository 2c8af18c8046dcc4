"""Overwrites the interpreter's own pointers while C code runs, and then puts them back."""

import ctypes
import sys

from support import burn, gate

library = ctypes.PyDLL(sys.argv[1])


def victim(junk, places):
    library.spin_with(25, (ctypes.c_void_p * len(places))(*places), len(places), ctypes.c_void_p(junk))


def words(address, count):
    return {address + 8 * n: word for n, word in enumerate((ctypes.c_size_t * count).from_address(address))}


def places_of(value, address, count):
    return [place for place, word in words(address, count).items() if word & ~3 == id(value)]


def frame_places(code):
    """Where the caller's frame points to its code."""
    frame = sys._getframe(1)
    # From 3.11 the object points to the real frame, after `f_back`.
    real = id(frame) if sys.version_info < (3, 11) else words(id(frame), 6)[id(frame) + object.__basicsize__ + 8]
    return places_of(code, real, 5)


def damage(junk):
    code = victim.__code__
    name = getattr(code, "co_qualname", code.co_name)
    table = code.co_linetable if sys.version_info >= (3, 10) else code.co_lnotab
    for places in (
        places_of(name, id(code), 20),
        places_of(code.co_filename, id(code), 20) + places_of(table, id(code), 20),
        frame_places(damage.__code__),
    ):
        assert places
        victim(junk, places)


gate()
noise = ctypes.create_string_buffer(bytes(range(256)) * 2)
other = (burn, 1.5)
for junk in (0, 0xDEAD0000, ctypes.addressof(noise), id(other)):
    damage(junk)
burn("afterwards")
