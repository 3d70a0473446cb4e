//! The built-in components for Redis.

use squall_connectors::redis::{Redis, RedisLookup, RedisSink, RedisSpout, RedisStream, Start};
use squall_connectors::remote::Template;

use super::decoding::{DECODED, FIELDS, FORMAT, decoding};
use super::remote::{self, BATCH, LINGER, PASSWORD, TLS, USER, optional_text};
use super::stores::{self, pairs, template};
use super::{Builtin, Setting};
use crate::manifest::component::{Role, Slot};
use crate::manifest::reader::{Item, Section, all};

const URL: Setting = ("url", "Such as redis://host:6379/0. Required");

pub const BUILTINS: &[Builtin] = &[
    Builtin {
        name: "redis",
        role: Role::Spout,
        about: "Reads a Redis stream as a consumer group",
        emits: DECODED,
        settings: &[
            URL,
            ("stream", "The stream's key. Required"),
            ("group", "The consumer group. Default: squall.TENANT.JOB.COMPONENT"),
            ("start", "Where a new group begins: earliest or latest. Default: earliest"),
            ("payload", "The entry's field to decode. Default: all of them, as a JSON object"),
            FORMAT,
            FIELDS,
            ("metadata", "Any of id and timestamp"),
            ("follow", "false ends the spout once the stream has no more. Default: true"),
            ("batch", "The most entries to read at once. Default: 1024"),
            USER,
            PASSWORD,
            TLS,
        ],
        add: spout,
    },
    Builtin {
        name: "redis",
        role: Role::Bolt,
        about: "Runs Redis commands for each tuple",
        emits: "nothing",
        settings: &[
            URL,
            (
                "command",
                "Such as [HSET, \"user:{id}\", name, \"{name}\"], or a list of such. Required",
            ),
            BATCH,
            LINGER,
            USER,
            PASSWORD,
            TLS,
        ],
        add: sink,
    },
    Builtin {
        name: "redis-lookup",
        role: Role::Bolt,
        about: "Adds what Redis holds under each tuple's key, through a cache",
        emits: "its input's fields, then `field` or those in `fields`",
        settings: &stores::lookup_settings(
            URL,
            [
                ("key", "Such as \"ad:{ad}\". Required"),
                ("field", "What to call the key's string. Default: value"),
                (
                    "fields",
                    "For a hash: the members to add, such as [name], or {user: name} to rename",
                ),
            ],
        ),
        add: |with, slot| stores::lookup(with, slot, directory(with)),
    },
    Builtin {
        name: "redis-state",
        role: Role::Bolt,
        about: "Keeps an aggregate for each key in Redis, and adds each checkpoint to it once",
        emits: "nothing",
        settings: &stores::state_settings(URL),
        add: |with, slot| stores::state(with, slot, server(with)),
    },
];

fn server(with: &Section) -> Option<Redis> {
    remote::server(with, Redis, Redis::check)
}

fn spout(with: &Section, slot: &mut Slot) -> Option<()> {
    let (server, decoding) = (server(with), decoding(with, slot));
    let (group, field) = (optional_text(with, "group"), optional_text(with, "payload"));
    let starts = [("earliest", Start::Earliest), ("latest", Start::Latest)];
    let start = with.get("start").map_or(Some(Start::Earliest), |item| item.choice(&starts));
    let follow = with.flag("follow", true);
    let batch = with.get("batch").map(|item| item.integer(1..=100_000));
    let usual = RedisStream::new(with.require("stream")?.word()?);
    let batch = batch.unwrap_or(Some(usual.batch))?;
    let stream = RedisStream {
        group: group?,
        start: start?,
        field: field?,
        follow: follow?,
        batch,
        ..usual
    };
    let (server, decoding) = (server?, decoding?);
    slot.spout(move || RedisSpout::new(server.clone(), stream.clone(), decoding.clone()));
    Some(())
}

fn sink(with: &Section, slot: &mut Slot) -> Option<()> {
    let (server, limits) = (server(with), remote::limits(with));
    let item = with.require("command")?;
    let commands = match item.any().get(0).is_some_and(|first| first.is_array()) {
        true => all(item.list("[[INCR, hits]]")?, command),
        false => command(item).map(|only| vec![only]),
    };
    let add = |sink: RedisSink, (name, arguments): (&str, Vec<_>)| sink.command(name, arguments);
    let (sink, limits) = (commands?.into_iter().fold(RedisSink::new(server?), add), limits?);
    slot.bolt(move || sink.clone().into_bolt().limits(limits));
    Some(())
}

fn command<'a>(item: Item<'a>) -> Option<(&'a str, Vec<Template>)> {
    let words = item.list("[SET, \"user:{id}\", \"{name}\"]")?;
    let Some((name, arguments)) = words.split_first() else { return item.refuse("it is empty") };
    let arguments = all(arguments.to_vec(), |word| match word.secret() {
        Some(_) => Some(Template::literal(word.text()?.reveal())),
        None => template(word).map(Template::new),
    });
    Some((name.word()?, arguments?))
}

fn directory(with: &Section) -> Option<RedisLookup> {
    let (server, key) = (server(with), with.require("key").and_then(template));
    match (with.get("field"), with.get("fields")) {
        (Some(_), Some(fields)) => {
            fields.refuse("give `field` for a string or `fields` for a hash")
        }
        (None, Some(fields)) => {
            let fields = pairs(fields)?;
            Some(RedisLookup::hash(server?, key?, fields))
        }
        (field, None) => {
            let field = field.map_or(Some("value"), Item::word)?;
            Some(RedisLookup::string(server?, key?, field))
        }
    }
}
