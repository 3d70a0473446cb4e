use redis::{Cmd, FromRedisValue};
use squall_topology::{Result, Row, Streams, Value, ValueRef};

use super::{Connection, Redis};
use crate::remote::{Answer, Directory, Lookup, Template};

/// Looks up a string, or members of a hash. Each comes as text, or as bytes if it is not UTF-8.
///
/// ```
/// # use squall_connectors::redis::{Redis, RedisLookup};
/// let bolt = RedisLookup::string(Redis::new("redis://db"), "ad:{ad}", "campaign").cached().into_bolt();
/// ```
#[derive(Clone, Debug)]
pub struct RedisLookup {
    server: Redis,
    key: Template,
    key_fields: Vec<String>,
    fields: Vec<String>,
    /// Of the hash, if it is one.
    members: Option<Vec<String>>,
}

impl RedisLookup {
    /// Adds the key's string as `field`. A key of another type counts as missing.
    pub fn string(server: Redis, key: impl Into<Template>, field: &str) -> Self {
        let key = key.into();
        let key_fields = key.fields().into_iter().map(str::to_owned).collect();
        Self { server, key, key_fields, fields: vec![field.to_owned()], members: None }
    }

    /// Adds each `(field, member)`. A hash that has none of the members counts as missing.
    pub fn hash<'a>(
        server: Redis,
        key: impl Into<Template>,
        fields: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Self {
        let owned = fields.into_iter().map(|(field, member)| (field.to_owned(), member.to_owned()));
        let (fields, members) = owned.unzip();
        Self { fields, members: Some(members), ..Self::string(server, key, "") }
    }

    pub fn cached(self) -> Lookup<Self> {
        Lookup::new(self)
    }
}

impl Directory for RedisLookup {
    type Server = Redis;

    fn server(&self) -> Redis {
        self.server.clone()
    }

    fn fields(&self) -> Vec<String> {
        self.fields.clone()
    }

    fn check(&self, streams: &Streams) -> Result<()> {
        anyhow::ensure!(!self.fields.is_empty(), "it has no field to look up");
        self.key.check(streams)
    }

    #[inline]
    fn key(&self, row: Row, key: &mut Vec<u8>) -> Result<bool> {
        let is_null = |name: &String| matches!(row.field(name), Ok(ValueRef::Null));
        match self.key.render(row, key) {
            Err(_) if self.key_fields.iter().any(is_null) => Ok(false),
            rendered => rendered.map(|()| true),
        }
    }

    fn fetch(&self, redis: &mut Connection, keys: &[&[u8]]) -> Result<Vec<Answer>> {
        let value = |bytes: Option<Vec<u8>>| match bytes.map(String::from_utf8) {
            None => Value::Null,
            Some(text) => text.map_or_else(|not| Value::Bytes(not.into_bytes()), Value::Text),
        };
        let Some(members) = &self.members else {
            let strings: Vec<Option<Vec<u8>>> = redis.ask(redis::cmd("MGET").arg(keys))?;
            let answer = |it: Option<Vec<u8>>| Ok(it.is_some().then(|| vec![value(it)]));
            return Ok(strings.into_iter().map(answer).collect());
        };
        let (mut packed, mut command) = (Vec::new(), Cmd::new());
        for &key in keys {
            command.clear();
            command.arg("HMGET").arg(key).arg(members).write_packed_command(&mut packed);
        }
        redis.send(&packed)?;
        let answers = keys.iter().map(|_| {
            let reply = match redis.reply()? {
                Ok(reply) => Vec::<Option<Vec<u8>>>::from_redis_value(reply)?,
                Err(cause) => return Ok(Err(cause)),
            };
            let values = Vec::from_iter(reply.into_iter().map(value));
            Ok(Ok(values.iter().any(|it| *it != Value::Null).then_some(values)))
        });
        answers.collect()
    }
}
