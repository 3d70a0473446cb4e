//! One task's part in a stream's consumer group.

use std::collections::{HashMap, VecDeque};

use anyhow::{Context, Result, bail, ensure};
use foldhash::HashSet;
use redis::{Cmd, FromRedisValue, Value};
use squall_topology::TaskContext;

use super::{Connection, RedisStream, Start};
use crate::source::identity;

/// An entry as Redis gives it.
pub struct Delivery {
    pub id: String,
    /// Names and values in turn. `None` if it has been deleted since it was first delivered.
    pub fields: Option<Vec<Value>>,
}

/// Redis remembers what each consumer was given and has not acknowledged. A task is the consumer
/// of its index, and also sees to what tasks that are gone have left.
pub struct Member {
    stream: RedisStream,
    group: String,
    /// What the names of the component's consumers start with.
    family: String,
    context: TaskContext,
    /// The entries that this task has received, and that the server has yet to hear are acked.
    in_hand: HashSet<(u64, u64)>,
    /// The consumers whose pending entries are being read again, and how far that has got.
    backlog: Vec<(String, String)>,
    /// Whether the group is known to exist on this connection.
    joined: bool,
    /// Whether a read has been sent, whose reply comes before any other.
    reading: bool,
    pub delivered: VecDeque<Delivery>,
    pub acked: Vec<String>,
}

impl Member {
    pub fn new(stream: RedisStream, context: &TaskContext) -> Self {
        let (identity, context) = (identity(context), context.clone());
        let (group, family) = (stream.group.clone().unwrap_or(identity.clone()), identity + ".");
        let (in_hand, backlog, joined, reading, delivered, acked) = Default::default();
        Self { stream, group, family, context, in_hand, backlog, joined, reading, delivered, acked }
    }

    pub fn handle_lost_connection(&mut self) {
        (self.joined, self.reading) = (false, false);
    }

    /// Makes the group if there is none. What was delivered while a connection broke is pending.
    pub fn join(&mut self, redis: &mut Connection) -> Result<()> {
        let start = if self.stream.start == Start::Latest { "$" } else { "0" };
        let mut create = redis::cmd("XGROUP");
        let key = &self.stream.key;
        create.arg("CREATE").arg(key).arg(&self.group).arg(start);
        redis.send(&create.get_packed_command())?;
        let mut reply = redis.reply()?;
        if reply.as_ref().is_err_and(|cause| cause.contains("requires the key to exist")) {
            ensure!(self.stream.follow, "there is no stream `{key}`: correct `stream`");
            self.context.log(format_args!("there is no stream `{key}`: creating it, and waiting"));
            redis.send(&create.arg("MKSTREAM").get_packed_command())?;
            reply = redis.reply()?;
        }
        match reply {
            Ok(_) => {}
            Err(cause) if cause.starts_with("BUSYGROUP") => {}
            Err(cause) => bail!("cannot read `{key}` as a stream: {cause}"),
        }
        // A server that loses the group may have new entries by the time that it is made again.
        self.stream.start = Start::Earliest;
        self.joined = true;
        self.backlog.clear();
        self.look_for_backlog(redis)
    }

    /// Leaves `delivered` empty only if the stream has nothing more for now.
    pub fn fetch(&mut self, redis: &mut Connection) -> Result<()> {
        self.acknowledge(redis)?;
        while self.delivered.is_empty() {
            let is_last = self.backlog.is_empty();
            self.request(redis)?;
            self.collect(redis)?;
            if is_last {
                break;
            }
        }
        // So that the server works while this task does.
        if self.delivered.len() >= self.stream.batch {
            self.request(redis)?;
        }
        Ok(())
    }

    pub fn acknowledge(&mut self, redis: &mut Connection) -> Result<()> {
        self.settle(redis)?;
        if !self.acked.is_empty() {
            redis.ask::<()>(self.about_group("XACK").arg(&self.acked))?;
            self.acked.drain(..).for_each(|id| _ = self.in_hand.remove(&numbers(&id)));
        }
        Ok(())
    }

    /// Looks for work that is left over, and returns how many entries the group has yet to ack.
    pub fn survey(&mut self, redis: &mut Connection) -> Result<u64> {
        self.settle(redis)?;
        if self.backlog.is_empty() {
            self.look_for_backlog(redis)?;
        }
        let groups = describe(redis, redis::cmd("XINFO").arg("GROUPS").arg(&self.stream.key))?;
        let ours = groups.get(&self.group).context("the consumer group has been destroyed")?;
        Ok(number(ours, "lag") + number(ours, "pending"))
    }

    fn settle(&mut self, redis: &mut Connection) -> Result<()> {
        if self.joined { self.collect(redis) } else { self.join(redis) }
    }

    fn about_group(&self, name: &str) -> Cmd {
        let mut command = Cmd::new();
        name.split(' ').for_each(|word| _ = command.arg(word));
        command.arg(&self.stream.key).arg(&self.group);
        command
    }

    /// More can be pending than is in hand after a restart, a lost reply, or a read by an older
    /// copy of this task. After a rebalance to fewer tasks, each consumer falls to one that is left.
    fn look_for_backlog(&mut self, redis: &mut Connection) -> Result<()> {
        let mut ours = describe(redis, &self.about_group("XINFO CONSUMERS"))?;
        ours.retain(|name, _| {
            let index = name.strip_prefix(&self.family).and_then(|it| it.parse::<usize>().ok());
            index.is_some_and(|index| index % self.context.parallelism() == self.context.index())
        });
        if ours.values().map(|it| number(it, "pending")).sum::<u64>() > self.in_hand.len() as u64 {
            self.backlog = ours.into_keys().map(|name| (name, "0".to_owned())).collect();
        }
        Ok(())
    }

    fn request(&mut self, redis: &mut Connection) -> Result<()> {
        let new = || (format!("{}{}", self.family, self.context.index()), ">".to_owned());
        let (consumer, after) = self.backlog.last().cloned().unwrap_or_else(new);
        let mut read = redis::cmd("XREADGROUP");
        read.arg("GROUP").arg(&self.group).arg(consumer).arg("COUNT").arg(self.stream.batch);
        read.arg("STREAMS").arg(&self.stream.key).arg(after);
        self.reading = true;
        redis.send(&read.get_packed_command())
    }

    fn collect(&mut self, redis: &mut Connection) -> Result<()> {
        if !std::mem::take(&mut self.reading) {
            return Ok(());
        }
        let entries = match redis.receive()? {
            Value::Nil => Vec::new(),
            Value::Map(mut streams) => items(streams.pop().map(|(_, entries)| entries))?,
            streams => items(items(items(Some(streams))?.pop())?.pop())?,
        };
        if entries.is_empty() {
            self.backlog.pop();
        }
        for entry in entries {
            let mut entry = items(Some(entry))?;
            let fields = items(entry.pop()).ok();
            let id = String::from_redis_value(entry.pop().unwrap_or_default())?;
            let is_new = self.in_hand.insert(numbers(&id)) || self.backlog.is_empty();
            if let Some((_, after)) = self.backlog.last_mut() {
                after.clone_from(&id);
            }
            self.delivered.extend(is_new.then_some(Delivery { id, fields }));
        }
        Ok(())
    }
}

/// The two parts of an entry's id: as a rule, its time and a count.
pub fn numbers(id: &str) -> (u64, u64) {
    let mut parts = id.split('-').map(|part| part.parse().unwrap_or(0));
    (parts.next().unwrap_or(0), parts.next().unwrap_or(0))
}

fn items(value: Option<Value>) -> Result<Vec<Value>> {
    match value {
        Some(Value::Array(items)) => Ok(items),
        _ => bail!("its reply does not have the form of a stream's entries"),
    }
}

type Description = HashMap<String, Value>;

/// What `XINFO` says, by name.
fn describe(redis: &mut Connection, command: &Cmd) -> Result<HashMap<String, Description>> {
    let all: Vec<Description> = redis.ask(command)?;
    let named =
        |mut it: Description| Some((String::from_redis_value(it.remove("name")?).ok()?, it));
    Ok(all.into_iter().filter_map(named).collect())
}

/// Zero where the server cannot tell, as with `lag` before Redis 7.
fn number(description: &Description, name: &str) -> u64 {
    if let Some(&Value::Int(number)) = description.get(name) { number as u64 } else { 0 }
}
