"""The exception with which any part of a command gives up."""


class Refusal(Exception):
    """The command cannot use what it was given. The message is for the user."""
