//! The worker process: it takes its master's directives, links up with its peers and reports.

mod door;
mod threads;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use door::{Caller, Visitor};
use futures::FutureExt;
use squall_protocol::container::Context;
use squall_topology::engine::{Program, Sample, Watch};
use squall_transport::{Admit, Connection, Endpoint, Profile, Receiver, Sender};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use crate::channel::credit_bytes;
use crate::control::{Assignment, Directive, Notice, Peer, WorkerReport};
use crate::link::{Link, Mesh};
use crate::switchboard::{Halt, Place, Switchboard};
use crate::task::Station;
use crate::watchdog::Watchdog;

const REPORT_INTERVAL: Duration = Duration::from_millis(250);
/// While nothing changes.
const QUIET_REPORT_INTERVAL: Duration = Duration::from_millis(750);
const TAP_INTERVAL: Duration = Duration::from_millis(100);
/// A master that takes longer to read a report is dropped, and dials again.
const MASTER_PATIENCE: Duration = Duration::from_secs(2);

/// Runs until the container is stopped, or returns why the worker has to start afresh.
pub fn run_worker(context: Context, program: Program) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let socket = squall_client::container::inherited_socket()?;
        let endpoint =
            Endpoint::listen(socket, &context.credentials, Profile::Bulk, Admit::Certified)?;
        let (attempt, now) = (context.launch.epoch.attempt, Instant::now());
        let (master, running, tapped, reported, children) = Default::default();
        let (next_report, next_round) = (now, Some(now));
        Worker {
            context,
            program,
            endpoint,
            attempt,
            master,
            running,
            tapped,
            reported,
            next_report,
            next_round,
            children,
        }
        .run()
        .await
    })
}

struct Worker {
    context: Context,
    program: Program,
    endpoint: Endpoint,
    /// The newest master's.
    attempt: u32,
    master: Option<(Sender, Receiver)>,
    running: Option<Running>,
    tapped: Vec<String>,
    reported: Option<WorkerReport>,
    next_report: Instant,
    next_round: Option<Instant>,
    /// These run for as long as the worker does.
    children: JoinSet<()>,
}

/// What there is once tasks have been assigned.
struct Running {
    board: Arc<Switchboard>,
    slots: Vec<u32>,
    /// By slot.
    peers: BTreeMap<u32, (watch::Sender<Peer>, mpsc::Sender<Connection>)>,
    watchdog: Watchdog,
}

impl Worker {
    async fn run(mut self) -> Result<()> {
        let (visitors, mut arrivals) = mpsc::channel(16);
        self.children.spawn(door::answer(self.endpoint.clone(), self.context.job, visitors));
        loop {
            let board = self.running.as_ref().map(|running| &running.board);
            let wake = self.next_round.into_iter().fold(self.next_report, Instant::min);
            tokio::select! {
                Some(visitor) = arrivals.recv() => self.admit(visitor).await,
                Some(heard) = async { Some(self.master.as_mut()?.1.expect().await) } => match heard {
                    Ok(directive) => self.obey(directive)?,
                    Err(_) => self.drop_master(),
                },
                Some(()) = async { board?.changed.notified().map(Some).await } => self.report().await?,
                () = sleep_until(wake) => self.keep_time().await?,
                Some(ended) = self.children.join_next() => bail!("a link stopped: {ended:?}"),
            }
        }
    }

    async fn admit(&mut self, visitor: Visitor) {
        let Visitor { connection, caller, mut sender, receiver } = visitor;
        match caller {
            Caller::Master { attempt } if attempt >= self.attempt => {
                self.drop_master();
                (self.attempt, self.master) = (attempt, Some((sender, receiver)));
                self.next_report = Instant::now();
            }
            Caller::Master { .. } => connection.close("a newer master has taken over"),
            Caller::Worker { grant, from, to } => {
                let mut peers = self.running.iter().flat_map(|running| running.peers.values());
                let expected = peers.find(|(peer, _)| {
                    let peer = peer.borrow();
                    (peer.grant, peer.epoch, self.context.launch.epoch) == (grant, from, to)
                });
                let welcome = expected.is_some_and(|(_, link)| link.try_send(connection).is_ok());
                sender.send(&welcome).await.ok();
            }
        }
    }

    fn drop_master(&mut self) {
        (self.master, self.reported) = (None, None);
        self.tap(Vec::new());
    }

    fn obey(&mut self, directive: Directive) -> Result<()> {
        match directive {
            Directive::Assign(assignment) => self.assign(&assignment)?,
            Directive::Tap(components) => {
                self.tap(components);
                self.next_report = Instant::now();
            }
            Directive::Hello { .. } | Directive::Link { .. } => self.drop_master(),
        }
        Ok(())
    }

    fn assign(&mut self, assignment: &Assignment) -> Result<()> {
        let running = match self.running.take() {
            Some(running) => running,
            None => self.start(assignment)?,
        };
        let running = self.running.insert(running);
        ensure!(running.slots == assignment.slots, "its tasks have moved");
        for (&slot, (known, _)) in &running.peers {
            let peer = assignment.peers.get(slot as usize).context("a peer has gone")?;
            known.send_if_modified(|known| std::mem::replace(known, peer.clone()) != *peer);
        }
        running.board.set_mode(assignment.mode);
        Ok(())
    }

    fn start(&mut self, assignment: &Assignment) -> Result<Running> {
        let Assignment { peers, slots, .. } = assignment;
        let (plan, own_slot) = (&self.program.plan, self.context.slot);
        let complete = slots.len() == plan.tasks().len()
            && slots.iter().chain([&own_slot]).all(|&slot| (slot as usize) < peers.len());
        ensure!(
            complete,
            "the topology differs from its master's: build it the same way in every run"
        );

        // The same in every worker, so that a sender's credit is what its receiver has room for.
        let slot_of = |task: u32| slots[task as usize - 1] as usize;
        let mut channels = vec![0; peers.len()];
        for channel in plan.channels() {
            channels[slot_of(channel.to)] += 1;
            channels[slot_of(channel.from)] +=
                usize::from(slot_of(channel.from) != slot_of(channel.to));
        }
        let busiest = channels.into_iter().max().unwrap_or_default();
        let credit = credit_bytes(self.context.resources.memory_bytes, busiest);

        let others = (0..peers.len() as u32).filter(|&slot| slot != own_slot);
        let links: BTreeMap<_, _> =
            others.map(|slot| (slot, Arc::new(Link::new(slot, 2 * credit)))).collect();
        let places = plan.tasks().zip(slots).map(|(task, slot)| match links.get(slot) {
            Some(link) => Place::Across(Arc::clone(link)),
            None => Place::Here(Arc::new(Station::new(plan, task))),
        });
        let first_launch = self.context.launch.restarts == 0;
        let all_links = links.values().cloned().collect();
        let board =
            Switchboard::new(Arc::clone(plan), places.collect(), all_links, credit, first_launch);
        let board = Arc::new(board);
        board.set_mode(assignment.mode);

        let mut handles = BTreeMap::new();
        for (slot, link) in links {
            let (peer_handle, peer) = watch::channel(peers[slot as usize].clone());
            let (accept, accepted) = mpsc::channel(2);
            let (endpoint, job) = (self.endpoint.clone(), self.context.job);
            let (own, board) = (peers[own_slot as usize].clone(), Arc::clone(&board));
            self.children
                .spawn(Mesh { endpoint, job, own, own_slot, link, board, peer, accepted }.run());
            handles.insert(slot, (peer_handle, accept));
        }
        threads::spawn(&board, &self.program)?;
        Ok(Running { board, slots: slots.clone(), peers: handles, watchdog: Watchdog::default() })
    }

    /// Asks the tasks of these components for one more sample, and the others for none.
    fn tap(&mut self, components: Vec<String>) {
        for station in self.running.iter().flat_map(|running| running.board.stations()) {
            let name = &station.context.component().name;
            if components.contains(name) {
                *station.watch.lock() = Some(Watch::NextOfEachStream);
            } else if self.tapped.contains(name) {
                *station.watch.lock() = Some(Watch::Nothing);
            }
        }
        self.tapped = components;
    }

    async fn keep_time(&mut self) -> Result<()> {
        let now = Instant::now();
        if self.next_round.is_some_and(|due| due <= now) {
            let timeout = self.program.plan.settings.message_timeout;
            self.next_round = timeout.and_then(|timeout| now.checked_add(timeout / 4));
            if let Some(Running { watchdog, board, .. }) = &mut self.running {
                watchdog.round(board);
            }
        }
        if self.next_report <= now { self.report().await } else { Ok(()) }
    }

    async fn report(&mut self) -> Result<()> {
        let board = self.running.as_ref().map(|running| Arc::clone(&running.board));
        if let Some(Halt::Restart(why)) = board.as_ref().and_then(|board| board.halted()) {
            bail!(why);
        }
        let mut notices = board.as_deref().map(samples).unwrap_or_default();
        let report = board.map(|board| board.report()).unwrap_or_default();
        let changed = self.reported.as_ref() != Some(&report);
        notices.extend(changed.then(|| Notice::Report(report.clone())));
        self.reported = Some(report);
        self.tap(self.tapped.clone());
        self.next_report = Instant::now()
            + match (self.tapped.is_empty(), changed) {
                (false, _) => TAP_INTERVAL,
                (true, true) => REPORT_INTERVAL,
                (true, false) => QUIET_REPORT_INTERVAL,
            };
        for notice in notices {
            let Some((master, _)) = &mut self.master else { break };
            if !matches!(
                tokio::time::timeout(MASTER_PATIENCE, master.send(&notice)).await,
                Ok(Ok(()))
            ) {
                self.drop_master();
            }
        }
        Ok(())
    }
}

fn samples(board: &Switchboard) -> Vec<Notice> {
    let observed = std::mem::take(&mut *board.observed.lock());
    let samples = observed.into_iter().filter_map(|(task, tuple)| {
        let component = board.plan.component_of(task);
        let stream = component.streams.iter().find(|stream| stream.name == tuple.stream)?;
        let (name, values) =
            (serde_json::json!(stream.name), Sample::json_of(&tuple.values, &stream.fields));
        let json = format!(r#"{{"task":{task},"stream":{name},"tuple":{values}}}"#);
        Some(Notice::Sample { component: component.name.clone(), json })
    });
    samples.collect()
}
