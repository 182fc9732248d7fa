"""Compares the reasoning and content that a stream has sent with those of the complete answer."""

import re

from vllm_overlay_patches.parsers.stream_parity.answer import Answer

_UNFINISHED_TAG = re.compile(r"<[^<>\s]{0,40}\Z")
_SPACE_OR_TAG = re.compile(r"\s+|<[^<>\s]{1,40}>")
"""A streaming parser and a complete parse often differ in these, which costs the client no words."""


def before_a_possible_call(content: str, is_first: bool) -> str:
    """Some parsers report the spaces before a call, or the start of its tag, so those have to wait."""
    content = _UNFINISHED_TAG.sub("", content)
    return "" if is_first and content.isspace() else content


def missing_prose(sent: Answer, complete: Answer) -> Answer | None:
    """Returns the text that has yet to be sent, or None if some can no longer be sent in its place."""
    pairs = (sent.reasoning, complete.reasoning), (sent.content, complete.content)
    rests = [_rest(*pair) for pair in pairs]
    if None not in rests:
        return Answer(rests[0] or "", rests[1] or "")
    # The stream had words that the complete parse drops, such as prose before a call, or that it puts in
    # the other field. That is no reason to fail a client that has every word.
    received, missing = _words(sent.reasoning + sent.content), []
    for rest, (_, wanted) in zip(rests, pairs, strict=True):
        if _words(wanted) in received:
            missing.append("")
        elif rest is None:
            return None
        else:
            missing.append(rest)
    return Answer(missing[0], missing[1])


def _rest(sent: str, wanted: str) -> str | None:
    if wanted.startswith(sent):
        return wanted[len(sent) :]
    if not _words(wanted).startswith(words := _words(sent)):
        return None
    end = len(words)
    for skipped in _SPACE_OR_TAG.finditer(wanted):
        if skipped.start() >= end:
            break
        end += len(skipped[0])
    if not _words(wanted[end:]):
        return ""
    return wanted[end:].lstrip() if sent[-1].isspace() else wanted[end:]


def _words(text: str) -> str:
    return _SPACE_OR_TAG.sub("", text)
