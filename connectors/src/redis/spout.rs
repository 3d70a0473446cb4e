use std::time::{Duration, Instant};

use redis::Value;
use squall_topology::{Failure, Gauge, Next, Positions, Result, Spout, SpoutOutput, Streams};
use squall_topology::{TaskContext, ValueRef};

use super::group::{Delivery, Member, numbers};
use super::{Connection, Redis};
use crate::remote::Link;
use crate::source::{Decoding, Intake, Record, text_or_bytes};

const SURVEY_INTERVAL: Duration = Duration::from_secs(1);

/// Where a consumer group begins, if the spout has to make it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Earliest,
    Latest,
}

/// What a [`RedisSpout`] reads.
#[derive(Clone, Debug)]
pub struct RedisStream {
    pub key: String,
    /// By default, the component's [`identity`](crate::source::identity).
    pub group: Option<String>,
    pub start: Start,
    /// The field of each entry that is its payload. By default all are, as a JSON object.
    pub field: Option<String>,
    /// Whether to wait for more entries, or end once there are none. If not, the stream must exist.
    pub follow: bool,
    /// The most entries in one read.
    pub batch: usize,
}

impl RedisStream {
    pub fn new(key: impl Into<String>) -> Self {
        let (key, start) = (key.into(), Start::Earliest);
        Self { key, group: None, start, field: None, follow: true, batch: 1024 }
    }
}

/// Reads a stream as a consumer group, and acknowledges each entry once its message is acked.
pub struct RedisSpout {
    link: Link<Redis>,
    stream: RedisStream,
    intake: Intake<Entry>,
    member: Option<Member>,
    next_id: u64,
    next_survey: Option<Instant>,
    /// The group's, so only the first task shows it.
    lag: Gauge,
}

struct Entry {
    id: String,
    /// The whole entry if it has a flaw, so that its dead letter does.
    payload: Vec<u8>,
    flaw: Option<String>,
}

impl Entry {
    /// `parts` are names and values in turn.
    fn new(id: String, parts: Vec<Value>, field: Option<&str>) -> Result<Self> {
        let mut parts = Vec::from_iter(parts.into_iter().map(|part| match part {
            Value::BulkString(bytes) => bytes,
            _ => Vec::new(),
        }));
        let pairs = parts.as_chunks::<2>().0;
        let flaw = match field {
            Some(field) => {
                if let Some(at) = pairs.iter().position(|[name, _]| name == field.as_bytes()) {
                    return Ok(Self { id, payload: parts.swap_remove(2 * at + 1), flaw: None });
                }
                let names = pairs.iter().map(|[name, _]| String::from_utf8_lossy(name));
                let names = Vec::from_iter(names).join(", ");
                Some(format!("has no field `{field}`, only {names:.200}: correct `payload`"))
            }
            None => parts.iter().position(|part| str::from_utf8(part).is_err()).map(|at| {
                format!(
                    "has bytes that are not UTF-8 in its field `{:.60}`: name one field in \
                     `payload`, with the format `bytes` if it is this one",
                    String::from_utf8_lossy(&parts[at - at % 2])
                )
            }),
        };
        Ok(Self { id, payload: as_json(pairs)?, flaw })
    }
}

impl Record for Entry {
    const DETAILS: &'static [&'static str] = &["id", "timestamp"];

    fn payload(&self) -> Option<&[u8]> {
        Some(&self.payload)
    }

    fn flaw(&self) -> Option<&str> {
        self.flaw.as_deref()
    }

    fn detail(&self, index: usize) -> ValueRef<'_> {
        match index {
            0 => ValueRef::Text(&self.id),
            _ => numbers(&self.id).0.try_into().map_or(ValueRef::Null, ValueRef::Int),
        }
    }

    fn origin(&self) -> String {
        format!("entry {} of the stream", self.id)
    }
}

impl RedisSpout {
    pub fn new(server: Redis, mut stream: RedisStream, decoding: Decoding) -> Self {
        stream.batch = stream.batch.max(1);
        let (link, intake, lag) = (Link::new(server), Intake::new(decoding), Gauge::default());
        Self { link, stream, intake, member: None, next_id: 0, next_survey: None, lag }
    }

    fn member(&mut self) -> &mut Member {
        self.member.as_mut().expect("the spout is open")
    }

    fn attempt<T>(
        &mut self,
        now: Instant,
        work: fn(&mut Member, &mut Connection) -> Result<T>,
    ) -> Result<T> {
        let member = self.member.as_mut().expect("the spout is open");
        let outcome = self.link.attempt(now, |redis| work(member, redis));
        outcome.inspect_err(|_| member.handle_lost_connection())
    }

    /// Sends the acks, and takes more entries if there is room.
    fn exchange(&mut self, now: Instant) -> Result<()> {
        if self.next_survey.is_none_or(|due| due <= now) {
            let lag = self.attempt(now, Member::survey)?;
            self.lag.set(lag as f64);
            self.next_survey = Some(now + SURVEY_INTERVAL);
        }
        self.attempt(now, if self.intake.is_full() { Member::acknowledge } else { Member::fetch })
    }

    /// For when `next` may not be called. What fails here is sent later, or delivered again.
    fn send_acks(&mut self) {
        if !self.member().acked.is_empty() {
            self.attempt(Instant::now(), Member::acknowledge).ok();
        }
    }

    fn offer(&mut self, Delivery { id, fields }: Delivery, out: &mut SpoutOutput) -> Result<()> {
        let Some(fields) = fields else {
            let cause = "an entry was deleted from the stream before it was acked";
            out.report(cause, Some(id.clone()));
            self.member().acked.push(id);
            return Ok(());
        };
        let entry = Entry::new(id, fields, self.stream.field.as_deref())?;
        self.next_id += 1;
        self.intake.offer(self.next_id, entry, out)
    }
}

fn as_json(pairs: &[[Vec<u8>; 2]]) -> Result<Vec<u8>> {
    let mut json = Vec::with_capacity(128);
    json.push(b'{');
    for [name, value] in pairs {
        json.extend((json.len() > 1).then_some(b','));
        text_or_bytes(Some(name)).write_json(&mut json)?;
        json.push(b':');
        text_or_bytes(Some(value)).write_json(&mut json)?;
    }
    json.push(b'}');
    Ok(json)
}

impl Spout for RedisSpout {
    fn declare(&self, streams: &mut Streams) -> Result<()> {
        self.intake.declare(streams)
    }

    fn open(&mut self, context: &TaskContext) -> Result<()> {
        self.intake.open(context);
        if context.index() == 0 {
            self.lag = context.gauge("lag");
        }
        self.member = Some(Member::new(self.stream.clone(), context));
        self.link.open(context)?;
        self.attempt(Instant::now(), Member::join)
    }

    fn next(&mut self, out: &mut SpoutOutput) -> Result<Next> {
        if self.intake.replay(out)? {
            return Ok(Next::More);
        }
        let now = out.now();
        if self.member().delivered.is_empty() || self.intake.is_full() {
            if let Some(wait) = self.link.wait(now) {
                return Ok(self.intake.pause(Next::After(wait), now));
            }
            self.exchange(now)?;
        }
        let has_room = !self.intake.is_full();
        match self.member().delivered.pop_front_if(|_| has_room) {
            Some(delivery) => self.offer(delivery, out).map(|()| Next::More),
            None => {
                Ok(self.intake.pause(if self.stream.follow { Next::Idle } else { Next::Done }, now))
            }
        }
    }

    fn ack(&mut self, id: u64) {
        let entry = self.intake.ack(id);
        self.member().acked.extend(entry.map(|entry| entry.id));
    }

    fn fail(&mut self, id: u64, failure: &Failure) {
        self.intake.fail(id, failure);
    }

    fn save(&mut self, _: &mut Positions) {
        if self.link.wait(Instant::now()).is_none() {
            self.send_acks();
        }
    }

    fn close(&mut self) {
        self.send_acks();
    }
}
