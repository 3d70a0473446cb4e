//! Puts the workers' readings together, by component.

use std::collections::BTreeMap;

use squall_executor::meter::{Latencies, Reading};
use squall_protocol::figures::{ComponentFigures, Edge, Figures};
use squall_topology::TaskId;
use squall_topology::plan::{Component, Plan};

use super::TopologyMaster;

impl TopologyMaster {
    pub(super) fn figures(&self) -> Figures {
        let readings = self.crew.reports().flat_map(|report| &report.readings).collect();
        let of = |it: &Component| (it.name.clone(), of_component(&self.plan, it, &readings));
        let components = self.plan.components.iter().map(of).collect();
        Figures { components, checkpoint: self.commits.latest }
    }
}

fn of_component(
    plan: &Plan,
    component: &Component,
    readings: &BTreeMap<&TaskId, &Reading>,
) -> ComponentFigures {
    let inputs = component.inputs.iter().map(|input| {
        let (from, stream) = plan.source(input);
        let grouping = input.grouping.name().to_owned();
        Edge { from: from.name.clone(), stream: stream.name.clone(), grouping, rate: 0.0 }
    });
    let mut figures = ComponentFigures { inputs: inputs.collect(), ..Default::default() };
    let (mut latencies, unread) = (Latencies::default(), Reading::default());
    for task in component.tasks.clone() {
        let reading = readings.get(&task).copied().unwrap_or(&unread);
        figures.load.include(&reading.load);
        figures.tasks.push(reading.load);
        latencies.include(&reading.latencies);
        figures.inputs.iter_mut().zip(&reading.received).for_each(|(edge, rate)| edge.rate += rate);
    }
    ComponentFigures { latency: latencies.summary(), ..figures }
}
