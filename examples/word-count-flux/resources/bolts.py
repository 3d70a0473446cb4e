"""Two pystorm bolts. The first argument names the one to run."""

import sys
from collections import Counter
from typing import Any

from pystorm import Bolt, Tuple  # type: ignore[import-untyped]


class Split(Bolt):  # type: ignore[misc]
    def initialize(self, conf: dict[str, Any], context: dict[str, Any]) -> None:
        self.ignore_case = conf.get("ignore.case", False)

    def process(self, tup: Tuple) -> None:
        line = tup.values.line
        for word in (line.lower() if self.ignore_case else line).split():
            self.emit([word], stream="words")


class Count(Bolt):  # type: ignore[misc]
    def initialize(self, conf: dict[str, Any], context: dict[str, Any]) -> None:
        self.counts: Counter[str] = Counter()

    def process(self, tup: Tuple) -> None:
        word = tup.values.word
        self.counts[word] += 1
        self.log(f"{word} = {self.counts[word]}")


bolt = Split() if sys.argv[1] == "Split" else Count()
bolt.run()
