"""Splits lines into words."""

from collections.abc import Iterator

import bolt


def split(line: str) -> Iterator[list[str]]:
    for word in line.lower().split():
        yield [word]


bolt.run(split)
