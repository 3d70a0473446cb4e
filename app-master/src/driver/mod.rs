//! The I/O around a [`Master`]: one thread, asleep until something happens.

mod collector;
mod desk;
mod functions;
mod links;
mod manager;
mod taps;

use std::time::{Instant, SystemTime};

use squall_client::{Client, Error};
use squall_protocol::Refusal;
use squall_protocol::container::Context;
use squall_protocol::job::Layout;
use squall_protocol::master::{MasterUpdate, Record};
use squall_state::Checkpoint;
use tokio::sync::{mpsc, watch};
use tokio::time::sleep_until;

use self::desk::Desk;
use self::links::{LinkId, Links};
use self::manager::Latest;
use self::taps::Taps;
use crate::master::{Action, Event, Master, Now};
use crate::record::Stored;

const EVENT_QUEUE: usize = 64;

/// An event, with the link that it came by. Those of a link since closed are dropped.
type Events = mpsc::Sender<(Option<LinkId>, Event)>;

fn now() -> Now {
    let unix = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
    Now { instant: Instant::now(), unix }
}

/// Builds a master from the job's record, and drives it until the manager dismisses it.
/// `components` are those that can be sampled.
pub fn run<M: Master>(
    context: &Context,
    components: Vec<String>,
    build: impl FnOnce(Stored, Now) -> M,
) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        let client = Client::with_credentials(&context.credentials, context.managers.clone())?;
        let attempt = context.launch.epoch.attempt;
        let record = manager::read_record(&client).await?;
        let master = build(Stored::decode(&record.bytes)?, now());

        let (events, inbox) = mpsc::channel(EVENT_QUEUE);
        let (latest, to_send) = watch::channel(Latest::default());
        let (records, to_write) = watch::channel(Record::default());
        let (committed, to_collect) = watch::channel(Default::default());
        let (layouts, to_ask) = watch::channel(Layout::default());
        let desk = Desk { taps: Taps::new(components), functions: Default::default() };
        let links = Links::new(context, client.endpoint().clone(), events.clone(), desk.clone());
        let Err(dismissal) = tokio::select! {
            never = Driver { links, latest: &latest, records, committed, layouts }.drive(master, inbox) => match never {},
            never = desk.taps.announce(&events) => match never {},
            never = collector::collect(context, to_collect) => match never {},
            never = manager::rescale(&client, attempt, to_ask, &events) => match never {},
            error = manager::run_sessions(&client, attempt, to_send, &events, &desk) => error,
            error = manager::write_records(&client, attempt, record.version, to_write, &events) => error,
        };
        client.endpoint().close().await;
        let has_finished = latest.borrow().finish.is_some();
        // A later master, or the job's end, has taken over.
        let is_relieved = matches!(dismissal, Error::Refused(Refusal::Stale(_)));
        if has_finished || is_relieved { Ok(()) } else { Err(dismissal.into()) }
    });
    // A name lookup in progress must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

struct Driver<'a> {
    links: Links,
    latest: &'a watch::Sender<Latest>,
    records: watch::Sender<Record>,
    committed: watch::Sender<(String, Checkpoint)>,
    layouts: watch::Sender<Layout>,
}

impl Driver<'_> {
    async fn drive(
        mut self,
        mut master: impl Master,
        mut inbox: mpsc::Receiver<(Option<LinkId>, Event)>,
    ) -> ! {
        let (mut events, mut actions) = (Vec::new(), Vec::new());
        loop {
            let wake_at = master.decide(now(), &mut actions);
            actions.drain(..).for_each(|action| self.perform(action));
            tokio::select! {
                _ = inbox.recv_many(&mut events, EVENT_QUEUE) => {}
                () = sleep_until(wake_at.unwrap_or_else(Instant::now).into()), if wake_at.is_some() => {}
            }
            for (link, event) in events.drain(..) {
                if link.is_none_or(|link| self.links.is_open(link)) {
                    master.handle(event, now());
                }
            }
        }
    }

    fn perform(&mut self, action: Action) {
        match action {
            Action::Update(update) => self.latest.send_modify(|latest| {
                let place = match update {
                    MasterUpdate::Want { .. } => &mut latest.want,
                    MasterUpdate::Report(_) => &mut latest.report,
                    MasterUpdate::Finish { .. } => &mut latest.finish,
                    MasterUpdate::HandOver { .. } => &mut latest.hand_over,
                };
                *place = Some(update.into());
            }),
            Action::WriteRecord(record) => drop(self.records.send_replace(record)),
            Action::Rescale(layout) => drop(self.layouts.send_replace(layout)),
            Action::Collect(url, stored) => drop(self.committed.send_replace((url, stored))),
            Action::OpenAgent { node, address, after } => {
                self.links.open_agent(node, address, after)
            }
            Action::CloseAgent(node) => self.links.close_agent(node),
            Action::Order(node, order) => self.links.order(node, order),
            Action::OpenWorker { slot, peer, after } => self.links.open_worker(slot, peer, after),
            Action::CloseWorker(slot) => self.links.close_worker(slot),
            Action::Direct(slot, directive) => self.links.direct(slot, directive),
        }
    }
}
