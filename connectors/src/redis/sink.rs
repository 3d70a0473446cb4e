use anyhow::{bail, ensure};
use redis::Cmd;
use squall_topology::{Output, Result, Row, Streams};

use super::{Connection, Redis};
use crate::remote::{Batched, Refused, Sink, Template};

/// Those that write data, answer at once, and take no code among their arguments.
const COMMANDS: &str = "APPEND DECR DECRBY DEL EXPIRE EXPIREAT FCALL GEOADD HDEL HINCRBY \
    HINCRBYFLOAT HSET HSETNX INCR INCRBY INCRBYFLOAT LPUSH LREM LTRIM MSET PEXPIRE PEXPIREAT PFADD \
    PUBLISH RPUSH SADD SET SETBIT SETEX SETNX SREM UNLINK XADD XTRIM ZADD ZINCRBY ZREM \
    ZREMRANGEBYRANK ZREMRANGEBYSCORE";

/// Runs commands for each tuple, in pipelines.
///
/// ```
/// # use squall_connectors::redis::{Redis, RedisSink};
/// let bolt = RedisSink::new(Redis::new("redis://db"))
///     .command("HSET", ["campaign:{campaign}", "{start}", "{count}"])
///     .command("EXPIRE", ["campaign:{campaign}", "3600"])
///     .into_bolt();
/// ```
#[derive(Clone, Debug)]
pub struct RedisSink {
    server: Redis,
    commands: Vec<(String, Vec<Template>)>,
    command: Cmd,
    argument: Vec<u8>,
}

/// Commands as they go over the wire.
#[derive(Default)]
pub struct Pipeline {
    packed: Vec<u8>,
    tuples: usize,
}

impl RedisSink {
    pub fn new(server: Redis) -> Self {
        Self { server, commands: Vec::new(), command: Cmd::new(), argument: Vec::new() }
    }

    /// Each [`Template`] makes one argument, whatever its fields hold.
    pub fn command(
        mut self,
        name: &str,
        arguments: impl IntoIterator<Item = impl Into<Template>>,
    ) -> Self {
        self.commands.push((name.to_uppercase(), arguments.into_iter().map(Into::into).collect()));
        self
    }

    pub fn into_bolt(self) -> Batched<Self> {
        Batched::new(self)
    }

    fn pack(&mut self, row: Row, packed: &mut Vec<u8>) -> Result<()> {
        for (name, arguments) in &self.commands {
            self.command.clear();
            self.command.arg(name.as_bytes());
            for argument in arguments {
                self.argument.clear();
                argument.render(row, &mut self.argument)?;
                self.command.arg(&self.argument[..]);
            }
            self.command.write_packed_command(packed);
        }
        Ok(())
    }
}

impl Sink for RedisSink {
    type Server = Redis;
    type Batch = Pipeline;

    fn server(&self) -> Redis {
        self.server.clone()
    }

    fn declare(&self, streams: &mut Streams) -> Result<()> {
        ensure!(!self.commands.is_empty(), "it has no command to run");
        for (name, arguments) in &self.commands {
            if !COMMANDS.split(' ').any(|known| known == name) {
                bail!("`{name}` is not among the commands that it runs: {COMMANDS}");
            }
            ensure!(!arguments.is_empty(), "`{name}` needs arguments");
            arguments.iter().try_for_each(|argument| argument.check(streams))?;
        }
        Ok(())
    }

    fn add(&mut self, row: Row, batch: &mut Pipeline, _: &mut Output) -> Result<usize> {
        let before = batch.packed.len();
        self.pack(row, &mut batch.packed).inspect_err(|_| batch.packed.truncate(before))?;
        batch.tuples += 1;
        Ok(batch.packed.len() - before)
    }

    fn write(&self, redis: &mut Connection, batch: &mut Pipeline) -> Result<Refused> {
        redis.send(&batch.packed)?;
        let mut refused = Refused::new();
        for index in 0..batch.tuples {
            for (name, _) in &self.commands {
                refused.extend(redis.reply()?.err().map(|why| (index, format!("{name}: {why}"))));
            }
        }
        Ok(refused)
    }
}
