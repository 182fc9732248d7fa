"""xgrammar takes a hexadecimal digit after `\\xHH` for part of that escape, so `\\x41b` becomes U+041B."""

import re
import string

_HEX_ESCAPE = r"\\(?:x|u00)([0-9a-fA-F]{2})"
# It looks only at a character's lowest byte, so one that is not ASCII can pass for a digit too.
_LIKE_A_DIGIT = r"[0-9a-fA-F\x80-\U0010ffff]"
_CLASS_OR_ESCAPE = re.compile(
    rf"(\[\^?)((?:\\.|[^\]\\])+)\]|\\x([0-9a-fA-F]{{2}})(?={_LIKE_A_DIGIT})|\\.", re.DOTALL
)
_MEMBER = r"\\x[0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\.|."
_MEMBER_OR_RANGE = re.compile(rf"({_MEMBER})(?:-({_MEMBER}))?", re.DOTALL)
_AMBIGUOUS = re.compile(rf"{_HEX_ESCAPE}(?:{_LIKE_A_DIGIT}|\\(?:x|u00)[346])|\\(?:x|u00)5[eE]")


def unambiguous(pattern: str) -> str:
    """Returns an equivalent pattern in which no hexadecimal digit follows such an escape."""
    return _CLASS_OR_ESCAPE.sub(_rewritten, pattern)


def _rewritten(found: re.Match[str]) -> str:
    opening, members, code = found.groups()
    if code:
        return rf"\u00{code}"  # which takes exactly four digits
    if not (members and _AMBIGUOUS.search(members)):
        return found[0]
    # Within a class xgrammar spells each escape anew, so the digits have to come first instead.
    ranges = ["-".join(_plain(end) for end in ends if end) for ends in _MEMBER_OR_RANGE.findall(members)]
    ranges.sort(key=lambda each: (each[0].isascii() and each[0] not in string.hexdigits, "\\" in each))
    return f"{opening}{''.join(ranges)}]"


def _plain(member: str) -> str:
    """Returns the plain character, unless it is a control character or could be taken for syntax."""
    if found := re.fullmatch(_HEX_ESCAPE, member):
        character = chr(int(found[1], 16))
        member = character if character.isalnum() or not character.isascii() or character == "^" else member
    return "\\" + member if member in ("-", "^") else member
