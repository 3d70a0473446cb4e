"""Passes each tuple on, and after the last says what it saw and how long that took."""

import sys
import time

from pystorm import Bolt, Tuple  # type: ignore[import-untyped]

TUPLES = int(sys.argv[1])
NEED_TASK_IDS = sys.argv[2] == "true"


class Relay(Bolt):  # type: ignore[misc]
    seen = 0
    total = 0
    started = 0.0

    def process(self, tup: Tuple) -> None:
        self.started = self.started or time.monotonic()
        self.seen += 1
        self.total += tup.values.n
        self.emit([tup.values.n, tup.values.line], need_task_ids=NEED_TASK_IDS)
        if self.seen == TUPLES:
            self.emit([self.total, time.monotonic() - self.started], stream="result")


if __name__ == "__main__":
    Relay().run()
