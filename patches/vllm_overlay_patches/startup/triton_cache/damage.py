"""Says what is wrong with a file or an entry of Triton's cache. None means that nothing is."""

import json
import os
import struct

_ELF_SUFFIXES = (".cubin", ".hsaco", ".so")
_ELF_MAGIC = b"\x7fELF"
_LITTLE_ENDIAN_64_BIT = b"\x02\x01"
# The offsets of the program and section tables, then the size and count of each one's rows.
_ELF_TABLES = struct.Struct("<32xQQ6xHHHH2x")


def in_entry(folder: str, metadata_name: str) -> str | None:
    """An entry that was never finished, or never begun, is an ordinary cache miss."""
    group_file = os.path.join(folder, f"__grp__{metadata_name}")
    try:
        with open(group_file, "rb") as file:
            members = json.loads(file.read())["child_paths"].values()
        paths = list(map(os.fspath, members))
    except FileNotFoundError:
        finished = os.path.exists(os.path.join(folder, metadata_name))
        return f"{group_file} is missing" if finished else None
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return f"{group_file} cannot be read"
    problem = next(filter(None, map(in_file, paths)), None)
    if problem and not any(os.path.exists(path) or os.path.dirname(path) == folder for path in paths):
        return None  # the paths are absolute, so a cache that was moved misses
    return problem


def in_file(path: str) -> str | None:
    try:
        size = os.stat(path).st_size
        if not size:
            return f"{path} is empty"
        return None if _whole(path, size) else f"{path} is cut short or overwritten"
    except FileNotFoundError:
        return f"{path} is missing"
    except OSError as error:
        return f"{path} cannot be read ({error.strerror})"


def binaries_are_whole(loaded: dict[str, str | bytes]) -> bool:
    """`loaded` has the content of each member of an entry, by its suffix."""
    return all(
        content and (f".{suffix}" not in _ELF_SUFFIXES or _whole_elf(content, len(content)))
        for suffix, content in loaded.items()
        if isinstance(content, bytes)
    )


def _whole(path: str, size: int) -> bool:
    if not path.endswith((".json", *_ELF_SUFFIXES)):
        return True  # intermediate code, or a format that states no length
    with open(path, "rb") as file:
        if path.endswith(".json"):
            return _is_json_object(file.read())
        return _whole_elf(file.read(_ELF_TABLES.size), size)


def _whole_elf(start: bytes, size: int) -> bool:
    if not start.startswith(_ELF_MAGIC) or size < _ELF_TABLES.size:
        return False
    if start[4:6] != _LITTLE_ENDIAN_64_BIT:
        return True
    # Linkers put the tables last, so a cut anywhere takes part of one.
    programs, sections, program_row, program_rows, section_row, section_rows = _ELF_TABLES.unpack_from(start)
    return bool(size >= max(programs + program_row * program_rows, sections + section_row * section_rows))


def _is_json_object(content: bytes) -> bool:
    try:
        return isinstance(json.loads(content), dict)
    except ValueError:
        return False
