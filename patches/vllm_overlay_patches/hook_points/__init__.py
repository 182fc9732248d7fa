"""The functions of vLLM that several patches need, and the order in which their callbacks run."""

from types import MethodType
from typing import Any

from vllm_overlay import Function, Target, callbacks


class HookPoint:
    """One or more functions, each of which is wrapped once for all the patches that add a callback to it.

    `order` names those patches, and any that it does not name come last. A callback that several patches
    share goes under a `label` of its own. `watch` and `when` are as for `Target.around`.
    """

    def __init__(
        self, *paths: str, order: tuple[str, ...] = (), watch: bool = True, when: Function | None = None
    ) -> None:
        self.paths, self.order, self._watch, self._when = paths, order, watch, when
        self._chain: callbacks.Chain | None = None

    def around(self, target: Target, callback: Function, watch: bool = True, label: str = "") -> None:
        self.join(target, callbacks.AROUND, callback, watch, label)

    def before(self, target: Target, callback: Function, watch: bool = True, label: str = "") -> None:
        self.join(target, callbacks.BEFORE, callback, watch, label)

    def after(self, target: Target, callback: Function, watch: bool = True, label: str = "") -> None:
        self.join(target, callbacks.AFTER, callback, watch, label)

    def join(self, target: Target, kind: int, callback: Function, watch: bool, label: str) -> None:
        name = label or target.patch
        order = 1 + (*self.order, name).index(name)
        for path in self.paths:
            target.join(path, kind, callback, order, watch and self._watch, self._when, self._chain)


class InstanceHookPoint(HookPoint):
    """A method that is wrapped only on the objects given to `attach`. `path` supplies its signature.

    Use it where the object's class may be a plugin's, or where few objects need a method that runs for every
    request in every step. Callbacks are added and undone as on any other hook point.
    """

    _chain: callbacks.Chain

    def __init__(self, path: str, order: tuple[str, ...] = (), attribute: str = "") -> None:
        super().__init__(path, order=order, watch=False)
        self.attribute = attribute or path.rpartition(".")[2]
        self._chain = callbacks.Chain(self, self.attribute)

    def attach(self, instance: object) -> None:
        method = getattr(instance, self.attribute)
        if callbacks.chain_of(method) is self._chain:
            return

        def original(_: object, /, *args: Any, **kwargs: Any) -> Any:
            return method(*args, **kwargs)

        wrapper = self._chain.wrap(original)
        vars(wrapper)[callbacks.CHAIN_ATTRIBUTE] = self._chain
        setattr(instance, self.attribute, MethodType(wrapper, instance))

    def detach(self, instance: object) -> None:
        """Only for a method that the instance gets from its class."""
        if callbacks.chain_of(vars(instance).get(self.attribute)) is self._chain:
            delattr(instance, self.attribute)
