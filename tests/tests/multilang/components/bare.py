"""Components with no library, which can bend the protocol. The first argument names one."""

import json
import os
import sys

VALUES = [
    2**200,
    -(2**63) - 1,
    2**63 - 1,
    float("nan"),
    float("inf"),
    float("-inf"),
    -0.0,
    1.0,
    1,
    True,
    None,
    0.1 + 0.2,
    1e300,
    5e-324,
    "",
    '\nend\n"\\\x00\u2028雨🌧',
    "\ud800 and \udc80 \ufdd0\ue000",
    {"z": 1, "a": {"\udfff": [[], {}]}},
    json.loads("[" * 200 + "]" * 200),
]


def read():
    lines = []
    while (line := sys.stdin.readline()) != "end\n":
        if not line:
            sys.exit(2)
        lines.append(line)
    return json.loads("".join(lines))


def send(**message):
    print(
        json.dumps(message, indent=1 if sys.argv[1] == "values" else None),
        "end",
        sep="\n",
    )
    sys.stdout.flush()


def emit(tup, *values):
    send(command="emit", tuple=values, anchors=tup["id"], need_task_ids=False)


def ack(tup):
    send(command="ack", id=tup["id"])


def values(tup):
    emit(tup, tup["tuple"][0], VALUES[tup["tuple"][0]], VALUES)
    ack(tup)


def compares(tup):
    n, value, nested = tup["tuple"]
    same = json.dumps([value, nested]) == json.dumps([VALUES[n], VALUES])
    emit(tup, n if same else json.dumps(value))
    ack(tup)


def noisy(tup):
    print("a stray line")
    emit(tup, tup["tuple"][0])
    ack(tup)


def acks_twice(tup):
    emit(tup, tup["tuple"][0])
    ack(tup)
    ack(tup)


def acks_first(tup):
    ack(tup)
    emit(tup, tup["tuple"][0])


def never_acks(tup):
    emit(tup, tup["tuple"][0])


def fails(tup):
    send(command="fail", id=tup["id"])


read()
send(pid=os.getpid())
while True:
    tup = read()
    if tup["stream"] == "__heartbeat":
        send(command="sync")
    else:
        globals()[sys.argv[1]](tup)
