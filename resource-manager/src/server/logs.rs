//! Relays logs from agents and samples from masters, over the connections that they opened.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use squall_protocol::agent::ReadLogs;
use squall_protocol::job::{LogChunk, LogQuery};
use squall_protocol::manager::{Logs, Tap};
use squall_protocol::master::Sample;
use squall_protocol::{JobId, NodeId, Refusal, UnixMillis};
use squall_transport::{Error, Replies, Result, Sender};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::sessions::Party;
use super::{Exchange, Server};
use crate::leader::Topic;
use crate::replica::now;
use crate::words::clean;

/// An agent that takes longer than this over what is already written is left out.
const AGENT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long an ended job's processes get to say their last words.
const LAST_WORDS_TIMEOUT: Duration = Duration::from_secs(15);
/// The least time between two looks for nodes that a followed job has spread to.
const SPREAD_CHECK: Duration = Duration::from_millis(20);
const RECONNECT_INTERVAL: Duration = Duration::from_secs(1);
const BATCH_BYTES: usize = 256 << 10;

/// One node's logs.
struct Source {
    node: NodeId,
    replies: Replies<Vec<LogChunk>>,
}

impl Source {
    /// Empty at the end of what was already written.
    async fn next_written(&mut self) -> Result<VecDeque<LogChunk>> {
        let silent = |_| Error::Lost("its agent does not answer".to_owned());
        let reply = timeout(AGENT_TIMEOUT, self.replies.next()).await.map_err(silent)??;
        Ok(reply.unwrap_or_default().into())
    }

    async fn next(mut self) -> (Self, Result<Option<Vec<LogChunk>>>) {
        let reply = self.replies.next().await;
        (self, reply)
    }
}

struct Relay<'a> {
    server: &'a Server,
    job: JobId,
    query: LogQuery,
    /// The nodes being read. Dropping a sender tells its agent to send what is left, and end.
    open: BTreeMap<NodeId, Option<Sender>>,
    /// Where to go on from, if a node's stream breaks.
    latest: BTreeMap<NodeId, UnixMillis>,
}

impl Relay<'_> {
    /// The nodes that the job has run on and that are not being read, and whether it has ended.
    fn unread_nodes(&self) -> (BTreeSet<NodeId>, bool) {
        let state = &self.server.replica.read().state;
        let live = state.jobs.get(&self.job);
        let grants = live.into_iter().flat_map(|job| job.grants.values());
        let past = state.history(self.job).into_iter().flat_map(|history| &history.nodes);
        let nodes = grants.map(|grant| state.grants[grant].node).chain(past.copied());
        (nodes.filter(|node| !self.open.contains_key(node)).collect(), live.is_none())
    }

    async fn ask(&self, node: NodeId) -> Result<(Sender, Source)> {
        let absent = || Error::Lost("its agent is not connected".to_owned());
        let agent = self.server.links.to(Party::Agent(node)).ok_or_else(absent)?;
        let since = self.latest.get(&node).map(|latest| latest + 1).or(self.query.since);
        let call = ReadLogs { job: self.job, query: LogQuery { since, ..self.query } };
        let (sender, replies) =
            timeout(AGENT_TIMEOUT, agent.open(call)).await.map_err(|_| absent())??;
        Ok((sender, Source { node, replies }))
    }

    /// Also returns a line about each node that could not be asked.
    async fn open(&mut self, nodes: BTreeSet<NodeId>) -> (Vec<Source>, Vec<LogChunk>) {
        let (mut sources, mut gaps) = (Vec::new(), Vec::new());
        let asked = join_all(nodes.iter().map(|node| self.ask(*node))).await;
        for (node, asked) in nodes.into_iter().zip(asked) {
            match asked {
                Ok((sender, source)) => {
                    self.open.insert(node, Some(sender));
                    sources.push(source);
                }
                Err(error) => gaps.push(self.gap(node, &error)),
            }
        }
        (sources, gaps)
    }

    fn gap(&self, node: NodeId, error: &Error) -> LogChunk {
        let state = &self.server.replica.read().state;
        let name = state.nodes.get(&node).map_or(node.to_string(), |n| n.spec.name.to_string());
        LogChunk::gap(now().unix, &name, error)
    }

    /// Sends what is already written, oldest first, and then an empty reply. Returns the sources
    /// that can be followed.
    async fn merge_written(&mut self, caller: &mut Sender) -> Result<Vec<Source>> {
        let (mut sources, mut gaps) = self.open(self.unread_nodes().0).await;
        let firsts = join_all(sources.iter_mut().map(Source::next_written)).await;
        let mut fetched: Vec<_> = sources.into_iter().zip(firsts).collect();
        let (mut by_age, mut caught_up) = (BTreeMap::new(), Vec::new());
        let (mut batch, mut batch_bytes) = (Vec::new(), 0);
        loop {
            for (source, chunks) in fetched.drain(..) {
                match chunks {
                    Ok(chunks) if chunks.is_empty() => caught_up.push(source),
                    Ok(chunks) => {
                        drop(by_age.insert((chunks[0].at, source.node), (source, chunks)))
                    }
                    Err(error) => {
                        self.open.remove(&source.node);
                        gaps.push(self.gap(source.node, &error));
                    }
                }
            }
            let Some((_, (mut source, mut chunks))) = by_age.pop_first() else { break };
            let chunk = chunks.pop_front().expect("only sources with chunks are queued");
            self.latest.insert(source.node, chunk.at);
            batch_bytes += chunk.bytes.len() + size_of::<LogChunk>();
            batch.push(chunk);
            if batch_bytes >= BATCH_BYTES {
                caller.reply::<Logs>(&std::mem::take(&mut batch)).await?;
                batch_bytes = 0;
            }
            let chunks = if chunks.is_empty() { source.next_written().await } else { Ok(chunks) };
            fetched.push((source, chunks));
        }
        batch.append(&mut gaps);
        if !batch.is_empty() {
            caller.reply::<Logs>(&batch).await?;
        }
        caller.reply::<Logs>(&Vec::new()).await?;
        Ok(caught_up)
    }

    /// Sends lines as they come, until the job has ended and its processes have no more.
    async fn follow(&mut self, sources: Vec<Source>, caller: &mut Sender) -> Result<()> {
        let mut changes = self.server.replica.subscribe(Topic::Status(self.job));
        let mut reading: FuturesUnordered<_> = sources.into_iter().map(Source::next).collect();
        let (mut next_look, mut ended) = (Some(Instant::now()), false);
        while !(ended && reading.is_empty()) {
            let look_due = next_look.is_some_and(|due| due <= Instant::now());
            if look_due && !ended {
                let nodes;
                (nodes, ended) = self.unread_nodes();
                let (sources, gaps) = self.open(nodes).await;
                reading.extend(sources.into_iter().map(Source::next));
                next_look = (!gaps.is_empty()).then(|| Instant::now() + RECONNECT_INTERVAL);
                if ended {
                    self.open.values_mut().for_each(|sender| *sender = None);
                }
                continue;
            }
            let planned = next_look;
            let mut look_within = |wait| {
                let due = Instant::now() + wait;
                next_look = Some(next_look.map_or(due, |planned: Instant| planned.min(due)));
            };
            tokio::select! {
                Some((source, reply)) = reading.next() => match reply {
                    Ok(Some(chunks)) => {
                        if let Some(last) = chunks.last() {
                            self.latest.insert(source.node, last.at);
                            caller.reply::<Logs>(&chunks).await?;
                        }
                        reading.push(source.next());
                    }
                    Ok(None) | Err(_) => {
                        self.open.remove(&source.node);
                        look_within(RECONNECT_INTERVAL);
                    }
                },
                () = changes.woken(), if !ended => {
                    let is_live = self.server.replica.read().state.jobs.contains_key(&self.job);
                    look_within(if is_live { SPREAD_CHECK } else { Duration::ZERO });
                }
                () = sleep_until(planned.unwrap_or_else(Instant::now)), if planned.is_some() && !ended => {}
                () = sleep(LAST_WORDS_TIMEOUT), if ended => break,
            }
        }
        Ok(())
    }
}

impl Exchange<'_> {
    pub(super) async fn logs(&mut self, Logs { job, query }: Logs) -> Result<()> {
        let _counted = self.server.limits.open_relay(self.caller.tenant(job.tenant.clone()))?;
        let job = self.find_reported_job(job).await?;
        let (open, latest) = Default::default();
        let mut relay = Relay { server: self.server, job, query, open, latest };
        let abandoned = self.sender.abandoned();
        let relay = async {
            let sources = relay.merge_written(self.sender).await?;
            if relay.query.follow { relay.follow(sources, self.sender).await } else { Ok(()) }
        };
        tokio::select! {
            ended = relay => ended,
            () = abandoned => Ok(()),
        }
    }

    pub(super) async fn tap(&mut self, Tap { job, component }: Tap) -> Result<()> {
        let _counted = self.server.limits.open_relay(self.caller.tenant(job.tenant.clone()))?;
        let name = job.name.clone();
        let job = self.find_reported_job(job).await?;
        let master = self.server.links.to(Party::Master(job)).ok_or_else(|| {
            Refusal::Conflict(format!("job {name} is not running: see `squall status {name}`"))
        })?;
        // The master is the tenant's code, so only its words are passed on, not its kind of error.
        let failed = |error: Error| {
            let mut text = format!("cannot tap job {name}: {error}");
            clean(&mut text, &self.server.replica.read().state.secret_values(job));
            Refusal::Invalid(text)
        };
        let abandoned = self.sender.abandoned();
        let relay = async {
            let (_sender, mut samples) = master.open(Sample { component }).await.map_err(failed)?;
            while let Some(sample) = samples.next().await.map_err(failed)? {
                self.sender.reply::<Tap>(&sample).await?;
            }
            Ok(())
        };
        tokio::select! {
            ended = relay => ended,
            () = abandoned => Ok(()),
        }
    }
}
