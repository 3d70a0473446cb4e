//! Tells the manager what has changed, and no more often than it needs to hear it.

use std::time::{Duration, Instant};

use squall_protocol::GrantId;
use squall_protocol::figures::Figures;
use squall_protocol::job::JobReport;
use squall_protocol::limits::MAX_REPORT_BYTES;
use squall_protocol::master::{Ask, MasterUpdate};

use crate::master::Action;
use crate::totals::{encoded_size, shrink_to};

const REPORT_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Updates {
    wanted: Option<(Ask, Vec<GrantId>)>,
    reported: JobReport,
    next_report: Option<Instant>,
    answered: Option<u32>,
    finished: bool,
}

impl Updates {
    pub fn want(&mut self, ask: Ask, give_up: Vec<GrantId>, actions: &mut Vec<Action>) {
        let wanted = (ask, give_up);
        if self.wanted.as_ref() != Some(&wanted) {
            let (ask, give_up) = self.wanted.insert(wanted).clone();
            actions.push(Action::Update(MasterUpdate::Want { ask, give_up }));
        }
    }

    /// Returns when to call again, if it is too soon for another report. A change in `ready` is
    /// never held back.
    pub fn report(
        &mut self,
        ready: bool,
        build: impl FnOnce() -> JobReport,
        now: Instant,
        actions: &mut Vec<Action>,
    ) -> Option<Instant> {
        if ready == self.reported.ready && self.next_report.is_some_and(|at| now < at) {
            return self.next_report;
        }
        let report = bounded(build());
        if report != self.reported {
            self.next_report = Some(now + REPORT_INTERVAL);
            self.reported = report.clone();
            actions.push(Action::Update(MasterUpdate::Report(report)));
        }
        None
    }

    pub fn hand_over(
        &mut self,
        revision: u32,
        outcome: Result<(), String>,
        actions: &mut Vec<Action>,
    ) {
        if self.answered.replace(revision) != Some(revision) {
            actions.push(Action::Update(MasterUpdate::HandOver { revision, outcome }));
        }
    }

    pub fn finish(
        &mut self,
        outcome: &Result<(), String>,
        report: JobReport,
        actions: &mut Vec<Action>,
    ) {
        if !std::mem::replace(&mut self.finished, true) {
            actions.push(Action::Update(MasterUpdate::Finish {
                succeeded: outcome.is_ok(),
                reason: outcome.clone().err().unwrap_or_default(),
                report: bounded(report),
            }));
        }
    }
}

/// A quarter of a report is kept for errors, of which the oldest go first.
fn bounded(mut report: JobReport) -> JobReport {
    let is_too_large = |figures: &Figures| encoded_size(figures) > MAX_REPORT_BYTES / 4;
    if is_too_large(&report.figures) {
        report.figures.components.values_mut().for_each(|component| component.tasks.clear());
        if is_too_large(&report.figures) {
            report.figures.components.clear();
        }
    }
    shrink_to(&mut report.components, MAX_REPORT_BYTES / 2);
    while encoded_size(&report) > MAX_REPORT_BYTES && report.errors.pop().is_some() {}
    report
}
