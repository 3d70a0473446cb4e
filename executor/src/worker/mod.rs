//! The worker process: it takes its master's directives, links up with its peers and reports.

mod calls;
mod checkpointer;
mod door;
mod rota;
mod threads;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use checkpointer::Checkpointer;
use door::{Caller, Visitor};
use futures::FutureExt;
use squall_client::Client;
use squall_protocol::Epoch;
use squall_protocol::container::Context;
use squall_state::{Bucket, ManagerStore, Store};
use squall_topology::engine::{Program, Sample, Watch};
use squall_transport::{Admit, Connection, Endpoint, Profile, Receiver, Sender};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use crate::channel::Credits;
use crate::control::{Assignment, Directive, Notice, Peer, Resume, WorkerReport, worker_of};
use crate::link::{Link, Mesh};
use crate::meter::Meter;
use crate::switchboard::{Halt, Place, Switchboard};
use crate::task::Station;
use crate::watchdog::Watchdog;

const REPORT_INTERVAL: Duration = Duration::from_millis(250);
/// While no task emits or acks anything. The first that does ends the wait.
const QUIET_REPORT_INTERVAL: Duration = Duration::from_secs(5);
const TAP_INTERVAL: Duration = Duration::from_millis(100);
/// A master that takes longer to read a report is dropped, and dials again.
const MASTER_PATIENCE: Duration = Duration::from_secs(2);

/// Runs until the container is stopped, or returns why the worker has to start afresh.
pub fn run_worker(context: Context, program: Program) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        let socket = squall_client::container::inherited_socket()?;
        let endpoint =
            Endpoint::listen(socket, &context.credentials, Profile::Bulk, Admit::Certified)?;
        let (attempt, now) = (context.launch.epoch.attempt, Instant::now());
        let client = Client::with_credentials(&context.credentials, context.managers.clone())?;
        let (master, caller, calls, resume, running, checkpointer, tapped, reported, children) =
            Default::default();
        let (next_report, next_round) = (now, Some(now));
        Worker {
            context,
            program,
            endpoint,
            attempt,
            client,
            master,
            caller,
            calls,
            resume,
            running,
            checkpointer,
            tapped,
            reported,
            next_report,
            next_round,
            children,
        }
        .run()
        .await
    });
    // An upload that is being retried must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

struct Worker {
    context: Context,
    program: Program,
    endpoint: Endpoint,
    /// The newest master's.
    attempt: u32,
    master: Option<(Sender, Receiver)>,
    /// The master's connection, whose limit on streams bounds `calls`.
    caller: Option<Connection>,
    calls: JoinSet<squall_transport::Result<()>>,
    /// Connects only if there is state to store or fetch.
    client: Client,
    resume: Resume,
    running: Option<Running>,
    checkpointer: Checkpointer,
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
    launches: Vec<Epoch>,
    /// By number.
    peers: BTreeMap<u32, (watch::Sender<Peer>, mpsc::Sender<Connection>)>,
    watchdog: Watchdog,
    meter: Meter,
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
                Some(call) = async { self.caller.as_ref()?.accept().await.ok() } => {
                    while self.calls.try_join_next().is_some() {}
                    self.calls.spawn(calls::answer(call, board.cloned()));
                }
                Some(()) = async { board?.changed.notified().map(Some).await } => self.report().await?,
                Some(()) = self.checkpointer.stored() => self.report().await?,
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
                self.caller = Some(connection);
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
        (self.master, self.caller, self.reported) = (None, None, None);
        self.calls.abort_all();
        self.tap(Vec::new());
    }

    fn obey(&mut self, directive: Directive) -> Result<()> {
        match directive {
            Directive::Resume(resume) => self.resume = resume,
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
        ensure!(running.launches.len() == assignment.peers.len(), "its tasks have moved");
        running.launches = assignment.peers.iter().map(|peer| peer.epoch).collect();
        for (&number, (known, _)) in &running.peers {
            let peer = &assignment.peers[number as usize];
            known.send_if_modified(|known| std::mem::replace(known, peer.clone()) != *peer);
        }
        self.client.set_managers(assignment.managers.clone());
        running.board.set_orders(assignment.orders);
        running.board.changed.notify_one();
        Ok(())
    }

    fn start(&mut self, Assignment { peers, orders, .. }: &Assignment) -> Result<Running> {
        let plan = &self.program.plan;
        ensure!(
            peers.len() == plan.settings.workers as usize,
            "the topology differs from its master's: build it the same way in every run"
        );
        let own_number = peers.iter().position(|peer| peer.epoch == self.context.launch.epoch);
        let own_number = own_number.context("it is not among the job's workers")? as u32;

        let host = |task: u32| worker_of(task, peers.len());
        let credits = Credits::new(plan, self.context.resources.memory_bytes, host);

        let others = (0..peers.len() as u32).filter(|&number| number != own_number);
        let links: BTreeMap<_, _> = others
            .map(|number| (number, Arc::new(Link::new(number, 2 * credits.largest()))))
            .collect();
        let (client, tenant) = (self.client.clone(), self.context.tenant.clone());
        let store: Arc<dyn Store> = match &plan.settings.state_store {
            Some(url) => Arc::new(Bucket::open(url, &tenant, &self.context.job_name)?),
            None => Arc::new(ManagerStore { client, tenant, runtime: Handle::current() }),
        };
        let resume = std::mem::take(&mut self.resume);
        let places = plan.tasks().map(|task| match links.get(&(host(task) as u32)) {
            Some(link) => Place::Across(Arc::clone(link)),
            None => Place::Here(Arc::new(Station::new(plan, task, &resume.checkpoint, &store))),
        });
        let (places, all_links) = (places.collect(), links.values().cloned().collect());
        let board =
            Arc::new(Switchboard::new(Arc::clone(plan), places, all_links, credits, resume));
        board.set_orders(*orders);

        let mut handles = BTreeMap::new();
        for (number, link) in links {
            let (peer_handle, peer) = watch::channel(peers[number as usize].clone());
            let (accept, accepted) = mpsc::channel(2);
            let (endpoint, job) = (self.endpoint.clone(), self.context.job);
            let (own, board) = (peers[own_number as usize].clone(), Arc::clone(&board));
            self.children
                .spawn(Mesh { endpoint, job, own, own_number, link, board, peer, accepted }.run());
            handles.insert(number, (peer_handle, accept));
        }
        threads::spawn(&board, &self.program)?;
        let launches = peers.iter().map(|peer| peer.epoch).collect();
        let meter = Meter::new(Instant::now().into_std());
        Ok(Running { board, launches, peers: handles, watchdog: Watchdog::default(), meter })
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
        // Set before the report is made, so that nothing falls between the two.
        board.iter().for_each(|board| board.dozing.store(true, SeqCst));
        let mut notices = board.as_deref().map(samples).unwrap_or_default();
        let report = self.running.as_mut().map(|Running { board, launches, meter, .. }| {
            self.checkpointer.collect(board);
            // Read before the phase, so that a part never outruns the setback that spoils it.
            let prepared = self.checkpointer.prepared(board);
            let readings = meter.read(board, Instant::now().into_std());
            WorkerReport { peers: launches.clone(), prepared, readings, ..board.report() }
        });
        let report = report.unwrap_or_default();
        let changed = self.reported.as_ref() != Some(&report);
        board.iter().filter(|_| changed).for_each(|board| board.dozing.store(false, SeqCst));
        notices.extend(changed.then(|| Notice::Report(report.clone())));
        self.reported = Some(report);
        self.tap(self.tapped.clone());
        self.next_report = Instant::now()
            + match (self.tapped.is_empty(), changed) {
                (false, _) => TAP_INTERVAL,
                (true, true) => REPORT_INTERVAL,
                (true, false) => QUIET_REPORT_INTERVAL,
            };
        let next_reading = self.running.as_ref().and_then(|running| running.meter.due());
        self.next_report =
            next_reading.map_or(self.next_report, |due| self.next_report.min(due.into()));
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
