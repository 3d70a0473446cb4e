use anyhow::{Result, ensure};
use redis::{Client, Connection, Value};
use squall_tests::{RedisServer, Security};

use super::{
    BATCH, LINE, STATE_BATCH, batches, beside_client, run_bolt, run_manifest, stored, timed,
};
use crate::Bench;
use crate::report::Row;

const READ_BATCH: u64 = 1024;

type Entries = Option<Vec<(String, Vec<(String, Value)>)>>;

struct Rig<'a> {
    bench: &'a Bench,
    server: RedisServer,
}

pub fn measure(bench: &Bench) -> Result<Vec<Row>> {
    let rig = Rig { bench, server: RedisServer::start(Security::Open) };
    // The server's disk is not what is measured.
    rig.server.ask(&["CONFIG", "SET", "appendonly", "no"]);
    Ok(vec![rig.sink()?, rig.spout()?, rig.lookup()?, rig.state()?])
}

impl Rig<'_> {
    fn connect(&self) -> Result<Connection> {
        Ok(Client::open(self.server.url())?.get_connection()?)
    }

    fn bolt(&self, guarantee: &str, count: u64, name: &str, with: &str) -> Result<f64> {
        let with = format!("url: '{}', {with}", self.server.url());
        run_bolt(self.bench, guarantee, count, (name, &with))
    }

    /// Times `work` on an empty server, which it must leave with `count` keys.
    fn filling(&self, count: u64, work: impl FnOnce() -> Result<f64>) -> Result<f64> {
        self.server.ask(&["FLUSHALL"]);
        let seconds = work()?;
        ensure!(self.server.ask(&["DBSIZE"]) == count.to_string(), "keys are missing");
        Ok(seconds)
    }

    fn set_all(&self, count: u64) -> Result<f64> {
        let mut redis = self.connect()?;
        let mut set = |numbers: std::ops::Range<u64>| {
            let mut pipeline = redis::pipe();
            numbers.for_each(|n| _ = pipeline.set(format!("key:{n}"), LINE).ignore());
            pipeline.exec(&mut redis)
        };
        Ok(timed(|| Ok(batches(count, BATCH).try_for_each(&mut set)?))?.1)
    }

    fn sink(&self) -> Result<Row> {
        let with = "command: [SET, 'key:{n}', '{line}']";
        let ours = |count| self.filling(count, || self.bolt("at-least-once", count, "redis", with));
        let theirs = |count| self.filling(count, || self.set_all(count));
        beside_client(self.bench, ("redis sink", "redis"), 2_000_000, ours, theirs)
    }

    fn spout(&self) -> Result<Row> {
        let reading = |count: u64, read: &dyn Fn() -> Result<f64>| {
            self.server.ask(&["FLUSHALL"]);
            self.server.load((0..count).map(|_| format!("XADD in * line '{LINE}'")));
            self.server.ask(&["XGROUP", "CREATE", "in", "readers", "0"]);
            let (seconds, group) = (read()?, self.server.ask(&["XINFO", "GROUPS", "in"]));
            let is_done = group.contains("pending\n0\n") && group.ends_with("lag\n0");
            ensure!(is_done, "entries are left: {group}");
            Ok(seconds)
        };
        let manifest = format!(
            "name: bench
spouts:
  in: {{use: redis, with: {{url: '{}', stream: in, group: readers, payload: line, follow: false}}}}
bolts:
  none: {{use: filter, with: {{field: value, equals: ''}}, inputs: [{{from: in}}]}}",
            self.server.url()
        );
        let alone = || {
            let (mut redis, mut read) = (self.connect()?, redis::cmd("XREADGROUP"));
            read.arg(&["GROUP", "readers", "alone", "COUNT"])
                .arg(READ_BATCH)
                .arg(&["STREAMS", "in", ">"]);
            while let Some(streams) = read.query::<Entries>(&mut redis)? {
                let ids = Vec::from_iter(streams[0].1.iter().map(|(id, _)| id));
                redis::cmd("XACK").arg("in").arg("readers").arg(ids).exec(&mut redis)?;
            }
            Ok(())
        };
        let ours = |count| reading(count, &|| Ok(run_manifest(self.bench, &manifest)?.1));
        let theirs = |count| reading(count, &|| Ok(timed(alone)?.1));
        beside_client(self.bench, ("redis spout", "redis"), 1_000_000, ours, theirs)
    }

    /// No key comes twice, so the cache is no help.
    fn lookup(&self) -> Result<Row> {
        let asking = |count: u64, ask: &dyn Fn() -> Result<f64>| {
            self.filling(count, || self.set_all(count))?;
            self.server.ask(&["CONFIG", "RESETSTAT"]);
            let (seconds, stats) = (ask()?, self.server.ask(&["INFO", "stats"]));
            ensure!(stats.contains(&format!("keyspace_hits:{count}\r")), "keys were not found");
            Ok(seconds)
        };
        let alone = |count| {
            let mut redis = self.connect()?;
            batches(count, BATCH).try_for_each(|numbers| {
                let keys = Vec::from_iter(numbers.map(|n| format!("key:{n}")));
                let values: Vec<String> = redis::cmd("MGET").arg(keys).query(&mut redis)?;
                ensure!(values.iter().all(|value| value == LINE), "a value is wrong");
                Ok(())
            })
        };
        let with = "key: 'key:{n}', cache: false";
        let ours =
            |count| asking(count, &|| self.bolt("at-least-once", count, "redis-lookup", with));
        let theirs = |count| asking(count, &|| Ok(timed(|| alone(count))?.1));
        beside_client(self.bench, ("redis lookup, uncached", "redis"), 2_000_000, ours, theirs)
    }

    /// No key comes twice, so nothing is gained by adding up a checkpoint first.
    fn state(&self) -> Result<Row> {
        let script = "for i, key in ipairs(KEYS) do \
            if not redis.call('GET', key) then redis.call('SET', key, ARGV[i]) end end";
        let alone = |count| {
            let mut redis = self.connect()?;
            batches(count, STATE_BATCH).try_for_each(|numbers| {
                let keys = Vec::from_iter(numbers.clone().map(|n| format!("key:{n}")));
                redis::cmd("MGET").arg(&keys).exec(&mut redis)?;
                let mut swap = redis::cmd("EVAL");
                swap.arg(script).arg(keys.len()).arg(keys).arg(Vec::from_iter(numbers.map(stored)));
                Ok(swap.exec(&mut redis)?)
            })
        };
        let with = "key: 'key:{n}', backup: false";
        let ours =
            |count| self.filling(count, || self.bolt("exactly-once", count, "redis-state", with));
        let theirs = |count| self.filling(count, || Ok(timed(|| alone(count))?.1));
        beside_client(self.bench, ("redis state, each key once", "redis"), 1_000_000, ours, theirs)
    }
}
