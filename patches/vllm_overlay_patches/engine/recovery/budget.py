"""Limits how many faults the engine may survive. Faults that are traced to a request do not count."""

import time
from collections import Counter, deque
from collections.abc import Hashable
from typing import NamedTuple

PERIOD_SECONDS = 600
FAULTS_IN_A_PERIOD = 20
CULPRITS_IN_A_ROW = 100
CONVICTIONS_BEFORE_REFUSAL = 2
_CONVICTIONS_KEPT = 1000


class Exhausted(Exception):
    pass


class _Fault(NamedTuple):
    at: float
    site: Hashable


class _Conviction(NamedTuple):
    at: float
    fingerprint: bytes
    reason: str


class Budget:
    def __init__(self) -> None:
        self._faults: list[_Fault] = []
        self._convictions: deque[_Conviction] = deque(maxlen=_CONVICTIONS_KEPT)
        self._times_convicted: Counter[bytes] = Counter()
        self.culprits_in_a_row = 0
        """This counts from when a client's request last finished normally."""

    def charge(self, site: Hashable) -> None:
        now = time.monotonic()
        self._faults = [*(each for each in self._faults if now - each.at < PERIOD_SECONDS), _Fault(now, site)]
        if len(self._faults) > FAULTS_IN_A_PERIOD:
            raise Exhausted(f"it has recovered {FAULTS_IN_A_PERIOD} times in {PERIOD_SECONDS} s")

    def faults_since(self, moment: float, site: Hashable) -> int:
        return sum(each.at >= moment and each.site == site for each in self._faults)

    def convict(self, arrived_at: float, sites: set[Hashable], fingerprint: bytes, reason: str) -> None:
        self._faults = [each for each in self._faults if each.at < arrived_at or each.site not in sites]
        if len(self._convictions) == _CONVICTIONS_KEPT:
            self._drop_oldest_conviction()
        self._convictions.append(_Conviction(time.monotonic(), fingerprint, reason))
        self._times_convicted[fingerprint] += 1
        self.culprits_in_a_row += 1
        if self.culprits_in_a_row > CULPRITS_IN_A_ROW:
            raise Exhausted(f"{CULPRITS_IN_A_ROW} requests in a row have broken it, and none was served")

    def recent_convictions(self) -> int:
        while self._convictions and time.monotonic() - self._convictions[0].at >= PERIOD_SECONDS:
            self._drop_oldest_conviction()
        return len(self._convictions)

    def reason_to_refuse(self, fingerprint: bytes) -> str | None:
        if self._times_convicted[fingerprint] < CONVICTIONS_BEFORE_REFUSAL:
            return None
        return next(each.reason for each in self._convictions if each.fingerprint == fingerprint)

    def _drop_oldest_conviction(self) -> None:
        self._times_convicted -= Counter([self._convictions.popleft().fingerprint])
