"""Works out what a `vllm serve` command line would run, as the installed vLLM reads it."""

import argparse
import copy
import importlib
import itertools
from collections.abc import Sequence
from typing import Any, NoReturn

from vllm_overlay import runtime
from vllm_overlay.advisories.shipped import conditions
from vllm_overlay.cli.refusal import Refusal
from vllm_overlay.configuration import Configuration, devices_here
from vllm_overlay.errors import CONTAINED, describe
from vllm_overlay.patch import resolve
from vllm_overlay.state import PatchStatus, State

_LONGEST_MESSAGE = 500


class PlannedServer:
    def __init__(self, arguments: Sequence[str]) -> None:
        """Every question is asked now, while vLLM's own output is kept out of the report."""
        devices, platform = devices_here(), importlib.import_module("vllm.platforms").current_platform
        # With no device, vLLM cannot even make its parser. Its modules already hold this object.
        if not platform.device_type:
            type(platform).device_type = "cpu"
        self._flags, model = _parsed(arguments), None
        if self._flags.model:
            try:
                model = self._engine_arguments().create_model_config()
            except CONTAINED as error:
                raise Refusal(f"vLLM cannot read the model {self._flags.model}: {_brief(error)}") from error
        self.answers = Configuration(self._flags, model, devices).answers(conditions())
        self.doubt: str | None = None
        """Says why it is not known which patches are off for this server's engines."""

    def as_its_engines_find(self, statuses: Sequence[PatchStatus]) -> list[PatchStatus]:
        """A patch that is applied in a process may still be off for an engine with this configuration."""
        if not self._flags.model:
            self.doubt = "no model is named"
            return list(statuses)
        try:
            server = importlib.import_module("vllm.usage.usage_lib").UsageContext.OPENAI_API_SERVER
            config = self._engine_arguments().create_engine_config(usage_context=server)
            return [_as_an_engine_finds(each, config) for each in statuses]
        except CONTAINED as error:
            self.doubt = f"vLLM cannot configure this engine here: {_brief(error)}"
            return list(statuses)

    def _engine_arguments(self) -> Any:
        kind = importlib.import_module("vllm.engine.arg_utils").AsyncEngineArgs
        return kind.from_cli_args(copy.deepcopy(self._flags))


def _as_an_engine_finds(status: PatchStatus, config: Any) -> PatchStatus:
    patch = runtime.load_catalogue().patches.get(status.name)
    reason = patch and patch.obstacle and status.state is State.APPLIED and resolve(patch.obstacle)(config)
    return PatchStatus(status.name, State.OFF, reason) if reason else status


def _brief(error: BaseException) -> str:
    return describe(error)[:_LONGEST_MESSAGE]


def _parsed(arguments: Sequence[str]) -> argparse.Namespace:
    class Parser(importlib.import_module("vllm.utils.argparse_utils").FlexibleArgumentParser):  # type: ignore[misc]
        def error(self, message: str) -> NoReturn:
            raise ValueError(message)

    parser = Parser()
    command = importlib.import_module("vllm.entrypoints.cli.serve").ServeSubcommand()
    command.subparser_init(parser.add_subparsers()).set_defaults(model=None)
    given = itertools.dropwhile(lambda each: each in ("--", "vllm", "serve"), arguments)
    try:
        flags: argparse.Namespace = parser.parse_args(["serve", *given])
    except CONTAINED as error:
        raise Refusal(f"vllm serve would not take these arguments: {error}") from error
    flags.model = flags.model_tag or flags.model
    return flags
