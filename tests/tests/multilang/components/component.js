// A spout or a bolt. Like Storm's own Node client, it is asynchronous, wants the task ids of every
// emit, and throws on a surplus answer.
"use strict";
const fs = require("node:fs");

const awaitingTasks = [];
const send = (message) => process.stdout.write(`${JSON.stringify(message)}\nend\n`);

function emit(members) {
  send({ command: "emit", ...members });
  return new Promise((resolve) => awaitingTasks.push(resolve));
}

let count;
let sent = 0;
let acked = 0;
let busy = false;

async function spout({ command, id }) {
  if (busy) throw new Error("a command came before the last one's sync");
  busy = true;
  if (command === "ack") acked += 1;
  if (command === "fail") await emit({ tuple: [id.n], id });
  if (command === "next" && acked === count) process.exit(0);
  if (command === "next" && sent < count) await emit({ tuple: [sent], id: { n: sent++ } });
  busy = false;
  send({ command: "sync" });
}

const failed = new Set();

async function bolt({ id, task, stream, tuple: [n] }) {
  if (task === -1 && stream === "__heartbeat") return send({ command: "sync" });
  await new Promise((resolve) => setTimeout(resolve, n % 3));
  if (n % 7 === 0 && !failed.has(n)) {
    failed.add(n);
    return send({ command: "fail", id });
  }
  const tasks = await emit({ tuple: [n], anchors: [id] });
  if (tasks.length !== 1) throw new Error(`unexpected tasks: ${tasks}`);
  return send({ command: "ack", id });
}

let unread = "";
process.stdin.setEncoding("utf8").on("data", (text) => {
  const frames = (unread + text).split("\nend\n");
  unread = frames.pop();
  for (const message of frames.map((frame) => JSON.parse(frame))) {
    if (Array.isArray(message)) {
      awaitingTasks.shift()(message);
    } else if (message.pidDir) {
      count = message.conf.count;
      fs.writeFileSync(`${message.pidDir}/${process.pid}`, "");
      send({ pid: process.pid });
    } else {
      (process.argv[2] === "spout" ? spout : bolt)(message);
    }
  }
});
