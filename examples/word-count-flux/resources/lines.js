// Emits each line of a file, and exits once all of them are acked.
"use strict";
const fs = require("node:fs");

const send = (message) => process.stdout.write(`${JSON.stringify(message)}\nend\n`);
let lines;
let sent = 0;
let acked = 0;

function emit(id) {
  send({ command: "emit", id, tuple: [lines[id]], need_task_ids: false });
}

function receive({ conf, pidDir, command, id }) {
  if (pidDir) {
    lines = fs.readFileSync(conf["input.file"], "utf8").split("\n");
    fs.writeFileSync(`${pidDir}/${process.pid}`, "");
    return send({ pid: process.pid });
  }
  if (command === "ack") acked += 1;
  if (command === "fail") emit(id);
  if (command === "next" && acked === lines.length) process.exit(0);
  if (command === "next" && sent < lines.length) emit(sent++);
  return send({ command: "sync" });
}

let unread = "";
process.stdin.setEncoding("utf8").on("data", (text) => {
  const messages = (unread + text).split("\nend\n");
  unread = messages.pop();
  for (const message of messages) receive(JSON.parse(message));
});
