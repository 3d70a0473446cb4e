//! Sessions with agents and workers. Each is tried once, and the master decides on another.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;
use squall_executor::control::{Directive, Notice, Peer};
use squall_protocol::access::{Identity, Role};
use squall_protocol::agent::{Order, Supervise};
use squall_protocol::container::Context;
use squall_protocol::limits::MAX_SLOTS;
use squall_protocol::{Address, JobId, NodeId, TenantName};
use squall_transport::{Endpoint, Error, Receiver, Result, Sender};
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::Events;
use super::desk::Desk;
use crate::master::Event;

/// A launch and a stop for every slot. A peer that falls further behind is dialled afresh.
const MAX_UNSENT_ORDERS: usize = 2 * MAX_SLOTS;
const MAX_UNSENT_DIRECTIVES: usize = 64;

#[derive(Clone, Copy)]
pub enum LinkId {
    Agent(NodeId, u64),
    Worker(u32, u64),
}

struct Link<T> {
    number: u64,
    /// Dropped when full, which ends the session.
    outbox: Option<mpsc::Sender<T>>,
    _task: AbortOnDropHandle<()>,
}

impl<T> Link<T> {
    fn send(&mut self, message: T) {
        self.outbox.take_if(|outbox| outbox.try_send(message).is_err());
    }
}

pub struct Links {
    tenant: TenantName,
    job: JobId,
    attempt: u32,
    endpoint: Endpoint,
    events: Events,
    desk: Desk,
    opened: u64,
    agents: BTreeMap<NodeId, Link<Order>>,
    workers: BTreeMap<u32, Link<Directive>>,
}

impl Links {
    pub fn new(context: &Context, endpoint: Endpoint, events: Events, desk: Desk) -> Self {
        Self {
            tenant: context.tenant.clone(),
            job: context.job,
            attempt: context.launch.epoch.attempt,
            endpoint,
            events,
            desk,
            opened: 0,
            agents: BTreeMap::new(),
            workers: BTreeMap::new(),
        }
    }

    pub fn is_open(&self, link: LinkId) -> bool {
        match link {
            LinkId::Agent(node, number) => {
                self.agents.get(&node).is_some_and(|it| it.number == number)
            }
            LinkId::Worker(slot, number) => {
                self.workers.get(&slot).is_some_and(|it| it.number == number)
            }
        }
    }

    pub fn open_agent(&mut self, node: NodeId, address: Address, after: Duration) {
        self.opened += 1;
        let id = LinkId::Agent(node, self.opened);
        let (outbox, orders) = mpsc::channel(MAX_UNSENT_ORDERS);
        let (endpoint, events, attempt) =
            (self.endpoint.clone(), self.events.clone(), self.attempt);
        let session = async move {
            let is_agent = |peer: &Identity| matches!(peer, Identity::Member { role: Role::Agent(agent), .. } if *agent == node);
            let connection = endpoint.connect(&address, is_agent).await?;
            let (sender, mut replies) = connection.open(Supervise { attempt }).await?;
            converse(sender, orders, async {
                loop {
                    let reports = replies.expect().await?;
                    events.send((Some(id), Event::Containers(node, reports))).await.ok();
                }
            })
            .await
        };
        let link = self.spawn(id, outbox, after, session, Event::AgentLost(node));
        self.agents.insert(node, link);
    }

    pub fn open_worker(&mut self, slot: u32, peer: Peer, after: Duration) {
        self.opened += 1;
        let id = LinkId::Worker(slot, self.opened);
        let (outbox, directives) = mpsc::channel(MAX_UNSENT_DIRECTIVES);
        let (endpoint, events, desk, number) =
            (self.endpoint.clone(), self.events.clone(), self.desk.clone(), self.opened);
        let hello = Directive::Hello { attempt: self.attempt };
        let worker =
            Identity::Container { tenant: self.tenant.clone(), job: self.job, grant: peer.grant };
        let session = async move {
            let connection = endpoint.connect(&peer.address, |peer| *peer == worker).await?;
            let (send, receive) = connection.quic().open_bi().await?;
            let (mut sender, mut notices) = (Sender::new(send), Receiver::new(receive));
            sender.send(&hello).await?;
            let listing = desk.functions.list(number, &connection);
            converse(sender, directives, async {
                loop {
                    match notices.expect().await? {
                        Notice::Report(report) => {
                            listing.set(&report.functions);
                            events.send((Some(id), Event::WorkerReport(slot, report))).await.ok();
                        }
                        Notice::Sample { component, json } => desk.taps.publish(component, json),
                    }
                }
            })
            .await
        };
        let link = self.spawn(id, outbox, after, session, Event::WorkerLost(slot));
        self.workers.insert(slot, link);
    }

    fn spawn<T>(
        &self,
        id: LinkId,
        outbox: mpsc::Sender<T>,
        after: Duration,
        session: impl Future<Output = Result<!>> + Send + 'static,
        lost: Event,
    ) -> Link<T> {
        let events = self.events.clone();
        let task = tokio::spawn(async move {
            // Even a sleep of no time waits for the timer's next tick.
            if !after.is_zero() {
                sleep(after).await;
            }
            session.await.ok();
            events.send((Some(id), lost)).await.ok();
        });
        Link { number: self.opened, outbox: Some(outbox), _task: AbortOnDropHandle::new(task) }
    }

    pub fn close_agent(&mut self, node: NodeId) {
        self.agents.remove(&node);
    }

    pub fn close_worker(&mut self, slot: u32) {
        self.workers.remove(&slot);
    }

    pub fn order(&mut self, node: NodeId, order: Order) {
        self.agents.entry(node).and_modify(|link| link.send(order));
    }

    pub fn direct(&mut self, slot: u32, directive: Directive) {
        self.workers.entry(slot).and_modify(|link| link.send(directive));
    }
}

/// Sends and listens side by side, until either fails.
async fn converse<T: Serialize>(
    mut sender: Sender,
    mut outbox: mpsc::Receiver<T>,
    listen: impl Future<Output = Result<!>>,
) -> Result<!> {
    let send = async {
        while let Some(message) = outbox.recv().await {
            sender.send(&message).await?;
        }
        Err(Error::Lost("the peer has fallen too far behind".into()))
    };
    tokio::select! {
        ended = send => ended,
        ended = listen => ended,
    }
}
