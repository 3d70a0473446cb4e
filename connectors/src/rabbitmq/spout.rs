use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::{bail, ensure};
use futures::StreamExt;
use lapin::message::Delivery;
use lapin::options::{BasicConsumeOptions, BasicQosOptions};
use lapin::types::{FieldTable, ShortString};
use lapin::{Channel, Consumer};
use squall_topology::{Failure, Next, Result, Spout, SpoutOutput, Streams, TaskContext, ValueRef};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::RabbitMq;
use super::server::{RUNTIME, depth, name, plain, wait_for};
use super::verdicts::{Verdict, pass_on};
use crate::remote::{Link, Server};
use crate::source::{Decoding, Intake, Record};

/// An id is the number of a connection, and then this many bits of a delivery's tag.
const TAG_BITS: u32 = 44;
const LAG_INTERVAL: Duration = Duration::from_secs(1);
/// For a spout that ends with its queue.
const END_INTERVAL: Duration = Duration::from_millis(25);

/// Emits the messages of a queue, and acks each to the server once its tuples are acked.
///
/// The server requeues whatever is unacked when a task ends or loses its connection. A message's
/// details are `routing_key`, `exchange`, `redelivered`, `message_id` and `timestamp`.
pub struct RabbitMqSpout {
    subscription: Subscription,
    requeues: bool,
    intake: Intake<Message>,
    link: Option<Link<(Subscription, TaskContext)>>,
    /// The number of the present connection, and where the verdicts on its deliveries go.
    connection: u64,
    verdicts: Option<mpsc::WeakSender<Verdict>>,
}

impl RabbitMqSpout {
    pub const DEFAULT_PREFETCH: u16 = 4096;

    pub fn new(server: RabbitMq, queue: impl Into<String>) -> Self {
        let (queue, prefetch) = (queue.into(), Self::DEFAULT_PREFETCH);
        Self {
            subscription: Subscription { server, queue, prefetch, stops_at_end: false },
            requeues: false,
            intake: Intake::new(Decoding::default()),
            link: None,
            connection: 0,
            verdicts: None,
        }
    }

    pub fn decoding(self, decoding: Decoding) -> Self {
        Self { intake: Intake::new(decoding), ..self }
    }

    /// The most messages that each task has unacked.
    pub fn prefetch(mut self, messages: u16) -> Self {
        self.subscription.prefetch = messages;
        self
    }

    /// Whether a failed message goes back to its queue, and is not retried by the task.
    pub fn requeue(self, requeues: bool) -> Self {
        Self { requeues, ..self }
    }

    /// With `false`, it ends once the queue is empty.
    pub fn follow(mut self, follows: bool) -> Self {
        self.subscription.stops_at_end = !follows;
        self
    }

    /// A delivery of an earlier connection needs no verdict: it has been requeued.
    #[inline]
    fn judge(&mut self, id: u64, verdict: fn(u64) -> Verdict) {
        self.intake.ack(id);
        let verdicts = self.verdicts.as_ref().filter(|_| id >> TAG_BITS == self.connection);
        if let Some(verdicts) = verdicts.and_then(mpsc::WeakSender::upgrade) {
            // There is room for every delivery, so this fails only with the connection.
            verdicts.try_send(verdict(id % (1 << TAG_BITS))).ok();
        }
    }
}

impl Spout for RabbitMqSpout {
    fn declare(&self, streams: &mut Streams) -> Result<()> {
        self.intake.declare(streams)?;
        ensure!(self.subscription.prefetch > 0, "its prefetch must be at least 1");
        name("the queue's name", &self.subscription.queue).map(drop)
    }

    fn open(&mut self, context: &TaskContext) -> Result<()> {
        self.intake.open(context);
        self.link.insert(Link::new((self.subscription.clone(), context.clone()))).open(context)
    }

    #[inline]
    fn next(&mut self, out: &mut SpoutOutput) -> Result<Next> {
        if self.intake.replay(out)? {
            return Ok(Next::More);
        }
        let (link, now) = (self.link.as_mut().expect("it is open"), out.now());
        if let Some(wait) = link.wait(now).or(self.intake.is_full().then_some(Duration::ZERO)) {
            return Ok(self.intake.pause(Next::After(wait), now));
        }
        let polled = link.attempt(now, |session| {
            if std::mem::take(&mut session.is_new) {
                self.connection += 1;
                self.verdicts = session.verdicts.as_ref().map(mpsc::Sender::downgrade);
            }
            session.poll()
        });
        let wanted = match polled {
            Ok(Poll::Ready(Some(delivery))) => {
                let id = self.connection << TAG_BITS | delivery.delivery_tag;
                return self.intake.offer(id, Message(delivery), out).map(|()| Next::More);
            }
            Ok(Poll::Ready(None)) => Next::Done,
            Ok(Poll::Pending) => Next::Waiting,
            Err(error) => {
                out.report(format_args!("{error:#}"), None);
                Next::More
            }
        };
        Ok(self.intake.pause(wanted, now))
    }

    #[inline]
    fn ack(&mut self, id: u64) {
        self.judge(id, Verdict::Ack);
    }

    fn fail(&mut self, id: u64, failure: &Failure) {
        if self.requeues || id >> TAG_BITS != self.connection {
            self.judge(id, Verdict::Requeue);
        } else {
            self.intake.fail(id, failure);
        }
    }

    fn close(&mut self) {
        let is_connected = self.verdicts.as_ref().is_some_and(|it| it.strong_count() > 0);
        if let Some(mut link) = self.link.take().filter(|_| is_connected) {
            // If this fails, the last messages come again.
            link.attempt(std::time::Instant::now(), Session::finish).ok();
        }
    }
}

#[derive(Clone)]
struct Subscription {
    server: RabbitMq,
    queue: String,
    prefetch: u16,
    stops_at_end: bool,
}

impl Server for (Subscription, TaskContext) {
    type Connection = Session;

    fn label(&self) -> String {
        self.0.server.label()
    }

    fn connect(&self) -> Result<Session> {
        let (Subscription { server, queue, prefetch, stops_at_end }, context) = self.clone();
        let (queue, channel) = (name("the queue's name", &queue)?, server.connect()?);
        let consumer = wait_for(async {
            channel.basic_qos(prefetch, BasicQosOptions::default()).await.map_err(plain)?;
            let (options, arguments) = (BasicConsumeOptions::default(), FieldTable::default());
            channel.basic_consume(queue.clone(), "".into(), options, arguments).await.map_err(plain)
        })?;
        let (verdicts, receiver) = mpsc::channel(prefetch.into());
        let (mut judge, mut watcher, drained) = (JoinSet::new(), JoinSet::new(), Arc::default());
        judge.spawn_on(pass_on(receiver, channel.clone()), RUNTIME.handle());
        let ends = stops_at_end.then(|| Arc::clone(&drained));
        watcher.spawn_on(watch(channel, queue, ends, context.clone()), RUNTIME.handle());
        let verdicts = Some(verdicts);
        Ok(Session { consumer, verdicts, judge, watcher, drained, context, is_new: true })
    }
}

/// Shows the queue's length as the lag, and says when there is none if the spout ends then.
async fn watch(
    channel: Channel,
    queue: ShortString,
    drained: Option<Arc<AtomicBool>>,
    context: TaskContext,
) {
    while let Ok(ready) = depth(&channel, queue.clone()).await {
        // The tasks' levels are added up.
        context.gauge("lag").set(if context.index() == 0 { ready.into() } else { 0.0 });
        if let Some(drained) = &drained {
            drained.store(ready == 0, SeqCst);
            context.waker().wake_by_ref();
        }
        tokio::time::sleep(if drained.is_some() { END_INTERVAL } else { LAG_INTERVAL }).await;
    }
}

struct Session {
    consumer: Consumer,
    verdicts: Option<mpsc::Sender<Verdict>>,
    judge: JoinSet<lapin::Result<()>>,
    watcher: JoinSet<()>,
    drained: Arc<AtomicBool>,
    context: TaskContext,
    is_new: bool,
}

impl Session {
    /// `None` is the end of the input.
    #[inline]
    fn poll(&mut self) -> Result<Poll<Option<Delivery>>> {
        // Read first, since what was delivered before the queue was found empty is then here.
        let drained = self.drained.load(SeqCst);
        Ok(match self.consumer.poll_next_unpin(&mut Context::from_waker(self.context.waker())) {
            Poll::Ready(Some(delivery)) => Poll::Ready(Some(delivery.map_err(plain)?)),
            Poll::Ready(None) => bail!("it has ended the subscription, as when a queue is deleted"),
            Poll::Pending if drained => Poll::Ready(None),
            Poll::Pending => Poll::Pending,
        })
    }

    /// Waits until the server has every verdict.
    fn finish(&mut self) -> Result<()> {
        self.watcher.abort_all();
        self.verdicts = None;
        wait_for(async {
            self.judge.join_next().await.transpose()?.unwrap_or(Ok(())).map_err(plain)
        })
    }
}

struct Message(Delivery);

impl Record for Message {
    const DETAILS: &[&str] = &["routing_key", "exchange", "redelivered", "message_id", "timestamp"];

    #[inline]
    fn payload(&self) -> Option<&[u8]> {
        Some(&self.0.data)
    }

    fn detail(&self, index: usize) -> ValueRef<'_> {
        let Delivery { routing_key, exchange, redelivered, properties, .. } = &self.0;
        let millis = |seconds: u64| i64::try_from(seconds).ok()?.checked_mul(1000);
        let detail = match index {
            0 => Some(ValueRef::Text(routing_key.as_str())),
            1 => Some(ValueRef::Text(exchange.as_str())),
            2 => Some(ValueRef::Bool(*redelivered)),
            3 => properties.message_id().as_ref().map(|id| ValueRef::Text(id.as_str())),
            _ => properties.timestamp().and_then(millis).map(ValueRef::Int),
        };
        detail.unwrap_or(ValueRef::Null)
    }

    fn origin(&self) -> String {
        format!("a message with the routing key `{}`", self.0.routing_key)
    }
}
