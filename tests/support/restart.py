"""A server whose engine is restarted, over the paged model. Its keeper's log goes to a file."""

import asyncio
import contextlib
import logging
import mmap
import os
import textwrap
import time
from functools import partial

import psutil

from tests.support.health import sample, until

PROMPTS = ("A first prompt, which fills a block", "A second one", "Answer:")
TOKENS = 40


class Restarting:
    """Create it before injecting faults, and then enter `serving`."""

    def __init__(self, folder, **variables):
        from vllm_overlay_patches.fakes import served

        os.environ.update({f"VLLM_OVERLAY_{name.upper()}": str(value) for name, value in variables.items()})
        os.environ["VLLM_OVERLAY_REPORTS"] = str(folder / "reports")
        self.served, self._log = served, folder / "log"
        log_as_vllm_does(self._log)
        self._may_not_start = mmap.mmap(-1, 1)
        self.on_start = lambda config: None
        start = served.Worker.__init__

        def start_when_allowed(worker, vllm_config, **options):
            while self._may_not_start[0]:
                time.sleep(0.01)
            self.on_start(vllm_config)
            start(worker, vllm_config, **options)

        served.Worker.__init__ = start_when_allowed

    def once(self, action, after_tokens=TOKENS // 2):
        return self.served.inject(self.served.only_once(action), after_tokens)

    def always(self, action):
        return self.served.inject(action, TOKENS // 2)

    @contextlib.asynccontextmanager
    async def serving(self, executor="uni", config=None, **options):
        from vllm_overlay_patches.fakes.core import core_config

        config = config or core_config(**options)
        config.parallel_config.distributed_executor_backend = executor
        async with self.served.serving(config, as_a_server=True) as self.front_end:
            self.keeper = psutil.Process(self.front_end.engine_core.resources.engine_manager.processes[0].pid)
            self.generate = partial(self.served.generate, self.front_end, max_tokens=TOKENS)
            yield self

    def answers(self, *last_seeds):
        """Three requests run together. The last of them get those seeds."""
        seeds = [None] * (len(PROMPTS) - len(last_seeds)) + list(last_seeds)
        return asyncio.gather(*map(self.generate, seeds, PROMPTS), return_exceptions=True)

    @contextlib.asynccontextmanager
    async def during_a_restart(self):
        self._may_not_start[0] = 1
        self.kill_the_engine()
        await until(lambda: sample("engines_restarting"))
        yield
        self._may_not_start[0] = 0

    def kill_the_engine(self):
        for engine in self.keeper.children():
            with contextlib.suppress(psutil.NoSuchProcess):
                engine.kill()

    async def is_healthy(self):
        return await self.served.is_healthy(self.front_end)

    async def has_given_up(self):
        await until(lambda: self.front_end.errored)
        await until(lambda: "it is not restarted, because" in self.log())
        return self.log().rpartition("it is not restarted, because ")[2]

    def log(self):
        return self._log.read_text()


def log_as_vllm_does(file):
    """A handler would not last, since vLLM sets its loggers up again in each process."""
    make = logging.getLogRecordFactory()

    def make_and_write(*args, **kwargs):
        record = make(*args, **kwargs)
        prefix = f"{record.levelname} 01-01 00:00:00 [{record.filename}:{record.lineno}] "
        with file.open("a") as log:
            log.write(textwrap.indent(logging.Formatter().format(record), prefix, lambda _: True) + "\n")
        return record

    logging.setLogRecordFactory(make_and_write)


def switch_the_standby_on():
    from vllm_overlay import runtime
    from vllm_overlay_patches.health.standby import in_keeper

    os.environ["VLLM_OVERLAY_ENABLE"] = "engine-standby"
    runtime.load_as_plugin()
    in_keeper.SECONDS_BEFORE_WARMING = 0


def titled(title):
    """Returns the descendants of this process that have the title."""
    found = []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            found += [process] * (title in " ".join(process.cmdline()))
    return found


def restarts():
    from vllm_overlay_patches.health.restart import causes

    return {cause: count for cause in causes.ALL if (count := sample("restarts_total", cause=cause))}
