//! Feeds the scaler while the job runs undisturbed, and asks the manager for what it decides.

use std::sync::Arc;
use std::time::Instant;

use squall_protocol::Refusal;
use squall_protocol::figures::LAG;
use squall_protocol::master::Goal;
use squall_topology::plan::Plan;

use super::TopologyMaster;
use crate::master::{Action, Now};
use crate::scaler::{SAMPLE_INTERVAL, Sample, Scaler};

pub struct Scaling {
    scaler: Scaler,
    next_sample: Option<Instant>,
    /// The manager has yet to answer.
    asking: bool,
}

impl Scaling {
    pub fn of(plan: &Arc<Plan>) -> Option<Self> {
        Some(Self { scaler: Scaler::new(plan)?, next_sample: None, asking: false })
    }
}

impl TopologyMaster {
    /// Returns when the next sample is due.
    pub(super) fn scale(
        &mut self,
        goal: Goal,
        now: Now,
        actions: &mut Vec<Action>,
    ) -> Option<Instant> {
        let scaling = self.scaling.as_mut().filter(|scaling| !scaling.asking)?;
        let is_steady = goal == Goal::Active
            && self.transition.is_flowing()
            && self.supervisor.successor().is_none()
            && !self.supervisor.on_trial()
            && self.crew.all_started(&self.history.seats);
        if !is_steady {
            scaling.scaler.start_over();
            scaling.next_sample = None;
            return None;
        }
        let next = now.instant + SAMPLE_INTERVAL;
        if *scaling.next_sample.get_or_insert(next) > now.instant {
            return scaling.next_sample;
        }
        let (samples, before) = (self.samples(), self.history.scaling.clone());
        let scaling = self.scaling.as_mut()?;
        if let Some(layout) = scaling.scaler.observe(samples, &mut self.history.scaling, now.unix) {
            scaling.asking = true;
            actions.push(Action::Rescale(layout));
        }
        // No master hands over before its record is stored.
        self.recorder.outdated |= self.history.scaling != before;
        scaling.next_sample = Some(next);
        scaling.next_sample
    }

    pub(super) fn handle_rescaled(&mut self, answer: Result<(), Refusal>, now: Now) {
        let Some(scaling) = &mut self.scaling else { return };
        (scaling.asking, self.recorder.outdated) = (false, true);
        match answer {
            Ok(()) => scaling.scaler.start_over(),
            Err(Refusal::Conflict(_)) => self.history.scaling.forget_asking(),
            Err(_) => self.history.scaling.note_refusal(&self.plan, now.unix),
        }
    }

    fn samples(&self) -> Vec<Sample> {
        let figures = self.figures().components;
        let sample = |name: &String| {
            let of = &figures[name];
            let taken_in = of.inputs.iter().map(|edge| edge.rate).reduce(|sum, rate| sum + rate);
            let lags =
                self.crew.reports().filter_map(|it| it.components.get(name)?.metrics.get(LAG));
            Sample {
                busy: f64::from(of.load.busy) / 100.0,
                rate: taken_in.unwrap_or(of.load.emitted).into(),
                lag: lags.copied().reduce(|sum, lag| sum + lag),
            }
        };
        self.plan.components.iter().map(|component| sample(&component.name)).collect()
    }
}
