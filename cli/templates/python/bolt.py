"""Runs a function as a bolt, over Storm's multilang protocol. For more than that, use pystorm."""

import json
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

# The protocol has stdout to itself, and `print` goes to the job's log.
_pipe, sys.stdout = sys.stdout, sys.stderr


def run(process: Callable[..., Iterable[Sequence[Any]] | None]) -> None:
    """Calls `process` with each tuple's values, and emits what it yields.

    The tuple is then acked. If `process` raises, it fails, and is tried again.
    """
    messages = _receive()
    next(messages)
    _send(pid=os.getpid())
    for message in messages:
        if message["stream"] == "__heartbeat":
            _send(command="sync")
            continue
        anchors = [message["id"]]
        try:
            for values in process(*message["tuple"]) or ():
                _send(
                    command="emit", tuple=values, anchors=anchors, need_task_ids=False
                )
        except Exception:  # noqa: BLE001
            _send(command="error", msg=traceback.format_exc())
            _send(command="fail", id=message["id"])
        else:
            _send(command="ack", id=message["id"])


def _receive() -> Iterator[Any]:
    lines: list[bytes] = []
    for line in sys.stdin.buffer:
        if line == b"end\n":
            yield json.loads(b"".join(lines))
            lines.clear()
            _pipe.flush()
        else:
            lines.append(line)


def _send(**message: Any) -> None:
    _pipe.write(json.dumps(message) + "\nend\n")
