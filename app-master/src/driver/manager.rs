//! Talks to whichever manager leads, for as long as it takes.

use std::sync::Arc;
use std::time::Duration;

use squall_client::{Client, Error, Result, Session};
use squall_protocol::job::Layout;
use squall_protocol::manager::{ManagerCall, ReadRecord, Rescale, RunJob, WriteRecord};
use squall_protocol::master::{Allocation, MasterUpdate, Record};
use squall_protocol::{Call, Refusal};
use squall_transport::Sender;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::Events;
use super::desk::Desk;
use crate::master::Event;

/// The client finds a new leader by itself. This only spaces out tries that fail at once.
const RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// The last update of each kind.
#[derive(Clone, Default)]
pub struct Latest {
    pub want: Option<Arc<MasterUpdate>>,
    pub report: Option<Arc<MasterUpdate>>,
    pub finish: Option<Arc<MasterUpdate>>,
    pub hand_over: Option<Arc<MasterUpdate>>,
}

async fn insist<C: Call<Service = ManagerCall>>(client: &Client, call: C) -> Result<C::Reply> {
    loop {
        match client.call(call.clone()).await {
            Err(error) if error.passes_in_time() => sleep(RETRY_INTERVAL).await,
            settled => return settled,
        }
    }
}

pub async fn read_record(client: &Client) -> Result<Record> {
    insist(client, ReadRecord).await
}

/// Returns only when this master may no longer write.
pub async fn write_records(
    client: &Client,
    attempt: u32,
    mut version: u64,
    mut records: watch::Receiver<Record>,
    events: &Events,
) -> Result<!> {
    loop {
        records.changed().await.expect("the driver outlives its tasks");
        let latest = records.borrow_and_update().clone();
        let event = loop {
            let record = Record { version, ..latest.clone() };
            match insist(client, WriteRecord { attempt, record }).await {
                // Only this attempt can write, so a try whose answer was lost has applied.
                Err(Error::Refused(Refusal::Conflict(_))) => {
                    version = read_record(client).await?.version;
                }
                Err(Error::Refused(Refusal::NotFound(_))) => break Event::RecordRefused,
                written => {
                    version = written?;
                    break Event::RecordWritten;
                }
            }
        };
        events.send((None, event)).await.ok();
    }
}

pub async fn rescale(
    client: &Client,
    attempt: u32,
    mut layouts: watch::Receiver<Layout>,
    events: &Events,
) -> ! {
    loop {
        layouts.changed().await.expect("the driver outlives its tasks");
        let layout = layouts.borrow_and_update().clone();
        let answer = match client.call(Rescale { attempt, layout: layout.clone() }).await {
            Ok(()) => Ok(()),
            Err(Error::Refused(refusal @ (Refusal::Limit(_) | Refusal::Invalid(_)))) => {
                eprintln!("cannot autoscale to {layout}: {refusal}");
                Err(refusal)
            }
            // By the time that a manager can take it, the job may need other numbers.
            Err(error) => Err(Refusal::Conflict(error.to_string())),
        };
        events.send((None, Event::Rescaled(answer))).await.ok();
    }
}

/// Returns only when the manager has dismissed this master.
pub async fn run_sessions(
    client: &Client,
    attempt: u32,
    mut latest: watch::Receiver<Latest>,
    events: &Events,
    desk: &Desk,
) -> Result<!> {
    loop {
        let next_try = Instant::now() + RETRY_INTERVAL;
        let Err(error) = match client.open(RunJob { attempt }).await {
            Ok(session) => run_session(client, session, &mut latest, events, desk).await,
            Err(error) => Err(error),
        };
        if !error.passes_in_time() {
            return Err(error);
        }
        sleep_until(next_try).await;
    }
}

async fn run_session(
    client: &Client,
    session: Session<Allocation>,
    latest: &mut watch::Receiver<Latest>,
    events: &Events,
    desk: &Desk,
) -> Result<!> {
    let Session { connection, sender, mut replies } = session;
    let listen = async {
        loop {
            let allocation = replies.expect().await?;
            client.set_managers(allocation.managers.clone());
            events.send((None, Event::Allocation(allocation))).await.ok();
        }
    };
    // When sending fails, it is the replies that say why.
    let rest = async {
        let _ = tokio::join!(send_updates(sender, latest), desk.serve(&connection));
        std::future::pending().await
    };
    tokio::select! {
        ended = listen => ended,
        never = rest => never,
    }
}

async fn send_updates(mut sender: Sender, latest: &mut watch::Receiver<Latest>) -> Result<!> {
    let mut sent: [Option<Arc<MasterUpdate>>; 4] = Default::default();
    loop {
        let Latest { want, report, finish, hand_over } = latest.borrow_and_update().clone();
        for (update, sent) in [want, report, finish, hand_over].into_iter().zip(&mut sent) {
            let is_new = |update: &Arc<_>| !sent.as_ref().is_some_and(|it| Arc::ptr_eq(it, update));
            if let Some(update) = update.filter(is_new) {
                sender.send(&*update).await?;
                *sent = Some(update);
            }
        }
        latest.changed().await.expect("the driver outlives its tasks");
    }
}
