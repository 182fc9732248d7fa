"""The exceptions of the patch contract."""


class NotNeeded(Exception):
    """Raised by a fix whose target does not have the fault. The message is shown as the reason."""


class NotFound(NotNeeded):
    """Raised by a fix that cannot find the code with the fault.

    On a release that is declared to have it, the patch is unrecognised. On any other, the hook is skipped.
    """


class Unrecognised(Exception):
    """Raised by a fix whose target is not what it was written for. The whole patch is then skipped."""


class StrictModeError(RuntimeError):
    """A patch could not apply, and VLLM_OVERLAY_STRICT forbids starting without it."""


class SettingError(ValueError):
    """VLLM_OVERLAY has a value that is not known, so nobody can tell whether the patches are wanted."""


# Other code may raise these without ending the server. Ctrl-C still gets through.
CONTAINED = (Exception, SystemExit)


def describe(error: BaseException) -> str:
    """Returns the error's type and message on one line."""
    message = " ".join(str(error).split())
    return f"{type(error).__name__}: {message}" if message else type(error).__name__
