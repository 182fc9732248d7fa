"""What the security family adds to a chat's admission, from its client's call to the engine's socket."""

import argparse
import asyncio
import os
import time
from unittest import mock

from benchmarks.paired import compare
from tests.support import QUIET_AND_LOCAL
from vllm_overlay_patches import fakes


def main(pairs: int) -> None:
    os.environ.update(QUIET_AND_LOCAL, VLLM_LOGGING_LEVEL="ERROR", VLLM_OVERLAY_DISABLE="security")
    fakes.prepare_routes()
    from tests.support.switches import settings
    from vllm_overlay_patches.fakes import web

    async def admit(http) -> float:
        async def note(request) -> None:
            sent.append(time.perf_counter())
            await send(request)

        core = http._transport.app.state.engine_client.engine_core
        sent, send = [], core.add_request_async
        with mock.patch.object(core, "add_request_async", note):
            began = time.perf_counter()
            await web.is_served(http)
        return sent[0] - began

    def measure(with_family: bool) -> float:
        with settings(VLLM_OVERLAY_DISABLE="" if with_family else "security"):
            return sorted(run(admit(clients[with_family])) for _ in range(21))[10]

    run, clients, sessions = asyncio.new_event_loop().run_until_complete, {}, []
    for with_family in (False, True):
        with settings(VLLM_OVERLAY_DISABLE="" if with_family else "security"):
            sessions.append(web.client("--api-key", "sesame"))
            clients[with_family] = run(sessions[-1].__aenter__())
            clients[with_family].headers["authorization"] = "Bearer sesame"
    compare("a short chat, with the rest of the overlay as the baseline", measure, pairs)
    for session in reversed(sessions):
        run(session.__aexit__(None, None, None))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=100)
    main(parser.parse_args().pairs)
