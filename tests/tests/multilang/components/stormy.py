"""pystorm components. The first argument names the class to run."""

import os
import subprocess
import sys
import time

from pystorm import BatchingBolt, Bolt, ReliableSpout, TicklessBatchingBolt

WITH_TASK_IDS = "task-ids" in sys.argv


class Numbers(ReliableSpout):
    """Emits 0 while it starts, replays under the same ids, and exits once all are acked."""

    def initialize(self, conf, context):
        self.count, self.sent = conf["count"], 0
        self.splitters = [
            int(t) for t, c in context["task->component"].items() if c == "work"
        ]
        self.next_tuple()

    def next_tuple(self):
        if self.sent < self.count:
            tasks = self.emit(
                [self.sent], tup_id=self.sent, need_task_ids=WITH_TASK_IDS
            )
            assert not WITH_TASK_IDS or (len(tasks) == 1 and tasks[0] in self.splitters)
            self.sent += 1
        elif not self.unacked_tuples:
            sys.exit(0)

    def ack(self, tup_id):
        assert tup_id in self.unacked_tuples
        super().ack(tup_id)

    def activate(self):
        self.log("activated")

    def deactivate(self):
        self.log("deactivated")


class FailsOnce(Bolt):
    """Fails the first sight of every seventh number."""

    auto_ack = False

    def initialize(self, conf, context):
        self.failed = set()

    def process(self, tup):
        n = tup.values.n
        if n % 7 == 0 and n not in self.failed:
            self.failed.add(n)
            self.fail(tup)
            return
        tasks = self.emit([n], need_task_ids=WITH_TASK_IDS)
        assert (
            not WITH_TASK_IDS or self.context["task->component"][str(tasks[0])] == "out"
        )
        self.ack(tup)


class Batches(BatchingBolt):
    def group_key(self, tup):
        return tup.values.n % 3

    def process_batch(self, key, tups):
        for tup in tups:
            self.emit([tup.values.n])


class TicklessBatches(TicklessBatchingBolt, Batches):
    secs_between_batches = 0.05


class OnTicks(Bolt):
    """Holds its tuples until the next tick, and anchors to that too."""

    auto_ack = False

    def initialize(self, conf, context):
        self.held = []

    def process(self, tup):
        self.held.append(tup)

    def process_tick(self, tick):
        assert tick.values == (0.05,)
        for tup in self.held:
            self.emit([tup.values.n], anchors=[tup, tick], need_task_ids=WITH_TASK_IDS)
            self.ack(tup)
        self.held = []
        self.ack(tick)


class Poisoned(Bolt):
    """Dies of the number 13, as pystorm does by default or with no word at all."""

    def process(self, tup):
        if tup.values.n == 13:
            if "silently" in sys.argv:
                os._exit(3)
            raise ValueError("unlucky")
        self.emit([tup.values.n])


class Direct(Bolt):
    def process(self, tup):
        tasks = [
            int(t) for t, c in self.context["task->component"].items() if c == "out"
        ]
        self.emit(
            [tup.values.n], direct_task=tasks[tup.values.n % 2], need_task_ids=True
        )


class Slow(Bolt):
    def process(self, tup):
        time.sleep(0.1)
        self.emit([tup.values.n])


class ShowsPids(Bolt):
    def initialize(self, conf, context):
        self.grandchild = subprocess.Popen(["sleep", "600"])

    def process(self, tup):
        self.emit([[os.getpid(), self.grandchild.pid]])


class ShowsSetup(Bolt):
    def process(self, tup):
        print("on stderr", file=sys.stderr)
        self.log("by command", level="warn")
        self.report_metric("seen", 2)
        origin = [tup.component, tup.stream, tup.task]
        place = os.environ["PLACE"]
        self.emit(
            [
                {
                    "conf": self.storm_conf,
                    "context": self.context,
                    "origin": origin,
                    "env": place,
                }
            ]
        )


class Huge(Bolt):
    def process(self, tup):
        sizes = {1: 100_000, 2: 5_000_000}
        self.emit(
            ["x" * sizes[tup.values.n] if tup.values.n in sizes else tup.values.n]
        )


globals()[sys.argv[1]]().run()
