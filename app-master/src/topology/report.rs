//! What a topology's master says of its job, for `status` and `errors`.

use std::collections::BTreeMap;
use std::mem::take;
use std::time::Instant;

use squall_protocol::job::JobReport;

use super::TopologyMaster;
use super::commits::SLOW_AFTER;
use crate::master::Action;
use crate::totals;

/// How many components' troubles the note has room for.
const MAX_TROUBLES: usize = 3;

impl TopologyMaster {
    /// Returns when there may be more to say.
    pub(super) fn send_report(
        &mut self,
        now: Instant,
        actions: &mut Vec<Action>,
    ) -> Option<Instant> {
        // A crash stays in the report until every worker is back, and for a while after.
        let healthy = self.crew.all_started(&self.history.seats);
        self.trouble.take_if(|(_, until)| healthy && *until <= now);
        let steady_at = self.trouble.as_ref().filter(|_| healthy).map(|&(_, until)| until);
        let mut updates = take(&mut self.updates);
        let report_at = updates.report(self.has_run(), || self.report(now), now, actions);
        self.updates = updates;
        [steady_at, report_at, self.slow_at().filter(|&at| at > now)].into_iter().flatten().min()
    }

    pub(super) fn report(&self, now: Instant) -> JobReport {
        let (mut components, mut errors) = (self.history.retired.clone(), self.errors.clone());
        for report in self.crew.reports() {
            totals::add(&mut components, &report.components);
            report.errors.iter().for_each(|error| errors.add(error));
        }
        components.retain(|name, _| self.plan.component(name).is_some());
        for component in &self.plan.components {
            let stats = components.entry(component.name.clone()).or_default();
            stats.tasks = component.tasks.len() as u32;
        }
        let trouble = self.trouble.as_ref().map(|(note, _)| note.as_str());
        let slow = self
            .slow_at()
            .filter(|&at| at <= now)
            .map(|_| "a checkpoint is overdue, so its spouts may pause: see `squall errors`");
        let moving = self
            .leavers()
            .next()
            .map(|_| "workers must leave their node, and wait for room elsewhere");
        let held_up = BTreeMap::from_iter(self.crew.reports().flat_map(|report| &report.troubles));
        let held_up = held_up.iter().map(|(component, cause)| format!("`{component}`: {cause}"));
        let own = [trouble, slow, moving].into_iter().flatten().map(str::to_owned);
        let notes = own.chain(held_up.take(MAX_TROUBLES)).filter(|_| self.failed.is_none());
        let note = Vec::from_iter(notes).join("; ");
        let (errors, figures) = (errors.list(), self.figures());
        JobReport { ready: self.has_run(), note, components, errors, figures, ..Default::default() }
    }

    fn slow_at(&self) -> Option<Instant> {
        self.commits.is_open().then(|| self.commits.began + SLOW_AFTER)
    }
}
