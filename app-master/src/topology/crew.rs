//! A topology's worker processes: the links to them, what they report and what they are told.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use squall_executor::control::{Assignment, Directive, Orders, Peer, Phase, Resume, WorkerReport};
use squall_protocol::Address;

use crate::master::Action;
use crate::supervisor::redial_after;

/// A worker that has no working link for this long is taken to be frozen.
const UNREACHABLE_AFTER: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Worker {
    /// Where the slot's process is, or last was.
    peer: Option<Peer>,
    /// Set while that process is thought to run.
    link: Option<Link>,
    report: Option<WorkerReport>,
    newcomer: bool,
}

/// What has been said on the present stream to a worker.
#[derive(Default)]
struct Link {
    failures: u32,
    /// Until it has reported on this stream: when it is given up on.
    expires: Option<Instant>,
    assignment: Option<Arc<Assignment>>,
    taps: Vec<String>,
}

/// Methods that take `seats` are of the workers in those slots. Others may be waiting as spares.
#[derive(Default)]
pub struct Crew {
    /// By slot.
    workers: BTreeMap<u32, Worker>,
    /// Whether the workers have tasks, or are about to be given them.
    pub assigned: bool,
    assignment: Option<Arc<Assignment>>,
    pub taps: Vec<String>,
    actions: Vec<Action>,
}

impl Crew {
    /// Whether a worker that died by itself has yet to be back at work.
    pub fn has_newcomer(&self) -> bool {
        self.workers.values().any(|worker| worker.newcomer)
    }

    pub fn expect_newcomer(&mut self, slot: u32, seated: bool) {
        if seated && self.assigned {
            self.workers.entry(slot).or_default().newcomer = true;
        } else {
            self.workers.remove(&slot);
        }
    }

    pub fn report(&self, slot: u32) -> Option<&WorkerReport> {
        self.workers.get(&slot)?.report.as_ref()
    }

    pub fn reports(&self) -> impl Iterator<Item = &WorkerReport> + Clone {
        self.workers.values().filter_map(|worker| worker.report.as_ref())
    }

    pub fn all(&self, seats: &[u32], wanted: impl Fn(&WorkerReport) -> bool) -> bool {
        seats.iter().all(|&slot| self.report(slot).is_some_and(&wanted))
    }

    pub fn all_started(&self, seats: &[u32]) -> bool {
        self.all(seats, |report| report.phase != Phase::Starting)
    }

    pub fn all_linked(&self, seats: &[u32]) -> bool {
        seats.iter().all(|slot| self.workers.get(slot).is_some_and(|worker| worker.link.is_some()))
    }

    /// Whether every worker has been working with exactly these processes.
    pub fn is_whole(&self, seats: &[u32]) -> bool {
        let launches = Vec::from_iter(self.peers(seats).into_iter().flatten().map(|it| it.epoch));
        self.all(seats, |report| report.peers == launches)
    }

    pub fn handle_running(&mut self, slot: u32, peer: Option<Peer>, now: Instant) {
        self.workers.entry(slot).or_default().peer = peer;
        self.dial(slot, 0, now + UNREACHABLE_AFTER);
    }

    pub fn handle_link_lost(&mut self, slot: u32, now: Instant) {
        if let Some(link) = self.workers.get(&slot).and_then(|worker| worker.link.as_ref()) {
            self.dial(slot, link.failures + 1, link.expires.unwrap_or(now + UNREACHABLE_AFTER));
        }
    }

    /// Returns whether the report is of a process that still counts.
    pub fn handle_report(&mut self, slot: u32, report: WorkerReport) -> bool {
        let Some(Worker { link: Some(link), report: last, newcomer, .. }) =
            self.workers.get_mut(&slot)
        else {
            return false;
        };
        *newcomer &= report.phase == Phase::Starting;
        (link.failures, link.expires, *last) = (0, None, Some(report));
        true
    }

    fn dial(&mut self, slot: u32, failures: u32, expires: Instant) {
        let worker = self.workers.entry(slot).or_default();
        let Some(peer) = worker.peer.clone() else { return };
        worker.link = Some(Link { failures, expires: Some(expires), ..Link::default() });
        self.actions.push(Action::OpenWorker { slot, peer, after: redial_after(failures) });
    }

    /// When each worker that is not answering is to be given up on.
    pub fn expiries(&self) -> impl Iterator<Item = (u32, Instant)> {
        self.workers.iter().filter_map(|(&slot, it)| Some((slot, it.link.as_ref()?.expires?)))
    }

    /// Returns its last report. Its peers go on being told of it until another takes its place.
    pub fn disconnect(&mut self, slot: u32) -> Option<WorkerReport> {
        let worker = self.workers.get_mut(&slot)?;
        self.actions.extend(worker.link.take().map(|_| Action::CloseWorker(slot)));
        worker.report.take()
    }

    /// The next assignment starts afresh.
    pub fn disband(&mut self) {
        (self.assigned, self.assignment) = (false, None);
        self.workers.retain(|_, worker| worker.link.is_some());
    }

    fn peers(&self, seats: &[u32]) -> Option<Vec<Peer>> {
        seats.iter().map(|slot| self.workers.get(slot)?.peer.clone()).collect()
    }

    pub fn assign(&mut self, seats: &[u32], orders: Orders, managers: &[Address]) {
        let Some(peers) = self.peers(seats) else { return };
        let assignment = Assignment { peers, orders, managers: managers.to_vec() };
        if self.assignment.as_deref() != Some(&assignment) {
            self.assignment = Some(Arc::new(assignment));
        }
    }

    /// Tells each worker what it has not been told on its present link.
    pub fn direct(
        &mut self,
        seats: &[u32],
        resume: impl Fn() -> Resume,
        actions: &mut Vec<Action>,
    ) {
        actions.append(&mut self.actions);
        for &slot in seats {
            let Some(link) = self.workers.get_mut(&slot).and_then(|it| it.link.as_mut()) else {
                continue;
            };
            let mut direct = |directive| actions.push(Action::Direct(slot, directive));
            if let Some(assignment) = &self.assignment {
                let sent = link.assignment.replace(assignment.clone());
                if sent.is_none() {
                    direct(Directive::Resume(resume()));
                }
                if !sent.is_some_and(|sent| Arc::ptr_eq(&sent, assignment)) {
                    direct(Directive::Assign(Assignment::clone(assignment)));
                }
            }
            if link.taps != self.taps {
                link.taps = self.taps.clone();
                direct(Directive::Tap(self.taps.clone()));
            }
        }
    }
}
