"""Parses a log's lines into the events of a timeline."""

import re
from collections import deque
from dataclasses import replace

from vllm_overlay.logs import patterns
from vllm_overlay.logs.causes import Cause
from vllm_overlay.logs.chains import FRAME, Chain, Chains
from vllm_overlay.logs.lines import Line, Quote, as_in_the_file
from vllm_overlay.logs.setups import Setup
from vllm_overlay.logs.timeline import OVERLAYS_VERDICT, Timeline, Weight

_LONGEST_SIGN = 1000
_SETUPS_KEPT = 200
_LIFE_IN_A_REPLY = 0.1
"""A stream's 200 is logged before the engine has seen the request, so this counts only without statistics."""
_CLIENTS_TEXT = re.compile(patterns.A_CLIENTS_TEXT)
_DEATHS = (
    (patterns.KILLED, Weight.KILLED, "killed", True),
    (patterns.LAST_WORDS, Weight.SUMMARY, "exception", True),
    (patterns.NATIVE_ERROR, Weight.ERROR, "native crash", False),  # a compiler's process may die alone
    (patterns.SIGNALLED, Weight.GONE, "native crash", False),
    (patterns.GONE, Weight.GONE, "killed", True),
)


class EventParser:
    def __init__(self) -> None:
        self.timeline = Timeline()
        self.setups = deque([Setup()], maxlen=_SETUPS_KEPT)
        self._chains = Chains()
        self._was_the_server_asked_to_stop = False
        self._unread: Quote | None = None
        self._has_statistics = self._is_in_the_current_thread = False

    def first_cause(self) -> Cause | None:
        found, cut_off = self.timeline.first_cause(), self._chains.cut_off()
        says_little = not found or found.form in ("error line", "unexplained death")
        return cut_off if cut_off and says_little else found

    def not_understood(self) -> Quote | None:
        return as_in_the_file(self._unread or self._chains.without_frames())

    def read(self, number: int, line: Line) -> None:
        if not line.text or _CLIENTS_TEXT.match(line.text):
            return
        chain = self._chains.read(number, line)
        if isinstance(chain, Chain):
            self._read_error(chain)
        elif not chain:
            quote = Quote(number, line.text.strip())
            if self._read_routine(quote, line.writer) or self._read_trouble(quote, line):
                return
            if line.is_error:
                self.timeline.note(Cause(quote, line.writer, "error line"))
            elif not line.is_logged and patterns.AN_ERROR_WITHIN.search(line.text):
                self._unread = self._unread or quote

    def _read_error(self, chain: Chain) -> None:
        timeline, cause, start, places = self.timeline, chain.cause, chain.start, " ".join(chain.places)
        assert cause is not None
        error = cause.quote.text
        is_front_end = (
            "APIServer" in start.writer or "ApiServer" in start.writer or patterns.FRONT_END.search(places)
        )
        is_uncaught = chain.outermost in patterns.PROGRAMS and not start.is_logged
        is_fatal = (
            is_uncaught or chain.outermost in patterns.LAST_RESORTS or patterns.DOOMED.search(chain.lead)
        )
        is_certain = not is_uncaught or "pid=" in start.writer
        if error.startswith(patterns.INTERRUPTIONS):
            timeline.is_stopping |= error.startswith("KeyboardInterrupt")
        elif patterns.SURVIVED.search(chain.lead) or (start.is_logged and not start.is_error):
            if not patterns.is_echo(error):
                timeline.contain(cause)
        elif patterns.is_echo(error) or (patterns.PEER_GONE.search(error) and (is_fatal or not is_front_end)):
            cause.form = "unexplained death"
            timeline.die(cause, Weight.ECHO, is_certain=bool(is_fatal or is_front_end))
        elif is_fatal:
            timeline.die(cause, Weight.ERROR, is_certain=is_certain)
        elif patterns.VITAL_THREAD.search(places) and not start.is_logged:
            timeline.cripple(cause)
        elif is_front_end and (start.is_logged or patterns.WEB_SERVER.search(places)):
            timeline.contain(cause)
        elif is_front_end or patterns.IN_A_THREAD.search(chain.lead):
            timeline.note(cause)
        else:
            timeline.suspect(cause, follows_from_earlier=bool(patterns.WORKER.search(places)))

    def _read_routine(self, quote: Quote, writer: str) -> bool:
        timeline, text = self.timeline, quote.text[:_LONGEST_SIGN]
        if patterns.SERVED.search(text):
            timeline.live(0 if self._has_statistics else _LIFE_IN_A_REPLY)
        elif found := patterns.STATISTICS.search(text):
            self._read_statistics(quote, found)
        elif patterns.START.search(text):
            if not text.startswith(patterns.DUMP):
                timeline.restart()
                self._was_the_server_asked_to_stop = False
            engines = patterns.CONFIGURATION.search(quote.text)
            self.setups.append(
                Setup(quote.line, engines[1], self._so_far()) if engines else Setup(quote.line)
            )
        elif found := patterns.IN_FORCE.search(quote.text):
            self.setups.append(
                replace(self.setups[-1], line=quote.line, in_force=tuple(found[1].split(", ")))
            )
        elif patterns.READY.search(text):
            timeline.live()
        elif patterns.ENGINE_LOST.search(text):
            timeline.is_stopping = (
                self._was_the_server_asked_to_stop
            )  # a signal to an engine alone is a death
            timeline.die(Cause(quote, form="unexplained death"), Weight.ECHO)
        elif patterns.STOPPING.search(text):
            timeline.is_stopping = True
            self._was_the_server_asked_to_stop |= "EngineCore" not in writer and "Worker" not in writer
        else:
            return False
        return True

    def _so_far(self) -> tuple[str, ...]:
        """Returns the patches that have been named since the last engine started."""
        return () if self.setups[-1].configuration else self.setups[-1].in_force

    def _read_statistics(self, quote: Quote, found: re.Match[str]) -> None:
        timeline, engine, self._has_statistics = self.timeline, found["engine"] or "", True
        if float(found["prompt"]) or float(found["generation"]):
            timeline.live(1)
        elif int(found["running"]) or int(found["waiting"]):
            timeline.hang(engine, Cause(quote))
            return
        for each in (engine, "workers"):
            timeline.move(each)

    def _read_trouble(self, quote: Quote, line: Line) -> bool:
        timeline, text = self.timeline, quote.text[:_LONGEST_SIGN]
        was_in_the_current_thread = self._is_in_the_current_thread
        self._is_in_the_current_thread = bool(patterns.CURRENT_THREAD.match(text))
        if was_in_the_current_thread and FRAME.match(text) and (cause := timeline.latest()):
            # A stuck engine's workers come after it, and are nearer to the cause.
            cause.frame = quote if cause.kind == "hang" else cause.frame or quote
        elif patterns.RECOVERED.match(text):
            timeline.recover()
        elif patterns.RESTARTED.match(text):
            timeline.survive()
            self._chains = Chains()  # a process that was killed may have left a traceback unfinished
        elif patterns.STUCK.match(text):
            timeline.hang(OVERLAYS_VERDICT, Cause(quote))
        elif patterns.MOVES_AGAIN.match(text) and (cause := timeline.move(OVERLAYS_VERDICT)):
            timeline.contain(cause)
        elif patterns.WAITS_FOR_A_WORKER.match(text) and timeline.has_served:
            timeline.hang("workers", Cause(quote, line.writer))
        else:
            return self._read_death(quote, line)
        return True

    def _read_death(self, quote: Quote, line: Line) -> bool:
        for sign, weight, form, is_certain in _DEATHS:
            if sign.search(quote.text[:_LONGEST_SIGN]):
                is_its_own = form == "native crash" and not line.is_logged
                self.timeline.die(Cause(quote, line.writer * is_its_own, form), weight, is_certain=is_certain)
                return True
        return False
