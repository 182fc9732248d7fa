"""The functions that a patch has wrapped, and what a vendor or another tool might do to them."""

import functools
import inspect
from typing import NamedTuple

import wrapt

from vllm_overlay import aliases, runtime
from vllm_overlay.callbacks import Chain

ADDED = "added_later"
# Patches put their checks for overrides on these.
WATCHING = ("__init__", "get_scheduler_cls")


class Place(NamedTuple):
    owner: object
    name: str

    def __str__(self):
        return f"{self.owner.__name__.rpartition('.')[2]}.{self.name}"

    def held(self):
        return inspect.getattr_static(self.owner, self.name, None)

    def put(self, value):
        """As if the source had it: names taken with `from x import y` follow."""
        if inspect.ismodule(self.owner) and aliases.defined_in(self.owner, self.held()):
            aliases.rebind(self.held(), value)
        setattr(self.owner, self.name, value)

    def rename(self):
        for owner in getattr(self.owner, "__mro__", [self.owner]):
            if self.name in vars(owner):
                setattr(owner, f"{self.name}_renamed", vars(owner)[self.name])
                delattr(owner, self.name)

    def add_parameter(self, arrived):
        """Gives the function one more optional parameter, whose value `arrived` is told in each call."""
        held = self.held()
        stock = getattr(held, "__func__", held)

        @functools.wraps(stock)
        def widened(*args, **kwargs):
            arrived(kwargs.pop(ADDED, None))
            return stock(*args, **kwargs)

        signature = inspect.signature(stock)
        added = inspect.Parameter(ADDED, inspect.Parameter.KEYWORD_ONLY, default=None)
        parameters = sorted([*signature.parameters.values(), added], key=lambda each: each.kind)
        widened.__signature__ = signature.replace(parameters=parameters)
        self.put(widened if held is stock else type(held)(widened))

    def trace(self, **further):
        """Wraps it with wrapt, as OpenTelemetry does, and passes further arguments."""
        is_method = isinstance(self.owner, type) and not isinstance(self.held(), staticmethod)

        def tracer(wrapped, instance, args, kwargs):
            assert instance is not None or not is_method, f"wrapt does not see the instance in {self}"
            return wrapped(*args, **kwargs | further)

        self.put(wrapt.FunctionWrapper(self.held(), tracer))


def places_of(patch):
    made = runtime.trackers[patch].made()
    return list(
        dict.fromkeys(Place(each.owner, each.name) for each in made if not isinstance(each.owner, Chain))
    )
