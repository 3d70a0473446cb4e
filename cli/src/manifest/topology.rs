//! A topology's settings, and its graph.

use std::collections::BTreeMap;
use std::sync::Arc;

use squall_protocol::units::parse_size;
use squall_topology::plan::Plan;
use squall_topology::{Guarantee, Topology};

use super::common::{self, Common};
use super::component::{self, Placed, Role};
use super::reader::{Item, Section};

pub const KEYS: &[&str] = &[
    "workers",
    "guarantee",
    "message_timeout",
    "max_pending",
    "max_tuple_bytes",
    "restart_together",
    "checkpoint_interval",
    "state_store",
    "discard_state",
    "config",
    "spouts",
    "bolts",
];

/// Gives the topology and its plan, if the graph is sound. `common` is absent if that
/// part of the manifest is wrong.
pub fn read(root: &Section, common: Option<&Common>) -> Option<(Topology, Arc<Plan>)> {
    let (topology, components) = build(root, common);
    component::check_direct_inputs(&components);
    match topology.clone().validate() {
        Ok(program) => {
            component::check_dead_letters(&components, &program.plan);
            Some((topology, program.plan))
        }
        Err(problems) => {
            for problem in problems.0 {
                match problem.component.as_deref().and_then(|name| components.get(name)) {
                    Some(component) => component.report(&problem),
                    // The one problem of a manifest with no component is already noted.
                    None if components.is_empty() => {}
                    None => {
                        root.owner.reader.report(place(root, &problem.message), problem.message)
                    }
                }
            }
            None
        }
    }
}

/// Where the setting that a problem of the whole job speaks of stands.
fn place(root: &Section, message: &str) -> super::Position {
    let topics = [
        ("workers", "workers"),
        ("memory", "resources"),
        ("size", "max_tuple_bytes"),
        ("store", "state_store"),
    ];
    let key =
        topics.iter().find(|(word, _)| message.contains(word)).map_or("spouts", |topic| topic.1);
    root.get(key).unwrap_or(root.owner).key_at
}

fn build<'a>(
    root: &Section<'a>,
    common: Option<&Common>,
) -> (Topology, BTreeMap<&'a str, Placed<'a>>) {
    let mut topology = Topology::new(common.map_or("unnamed", |common| common.name.as_str()));
    if let Some(Common { priority, singleton, resources, placement, .. }) = common {
        topology.priority(*priority).resources(resources.cores(), resources.memory_bytes);
        if *singleton {
            topology.singleton();
        }
        for (key, value) in &placement.labels {
            topology.node_label(key, value);
        }
        if let Some(label) = &placement.spread {
            topology.spread(label);
        }
    }
    settings(root, &mut topology);
    let guarantee = guarantee(root);
    topology.guarantee(guarantee);

    let mut components = BTreeMap::new();
    let spouts = root.require("spouts").and_then(|spouts| match spouts.entries()? {
        none if none.is_empty() => spouts.refuse("a topology needs a spout"),
        some => Some(some),
    });
    let bolts = root.get("bolts").and_then(Item::entries);
    // With no spouts, each bolt's input would be one more problem.
    if let Some(spouts) = spouts {
        for (items, role) in [(spouts, Role::Spout), (bolts.unwrap_or_default(), Role::Bolt)] {
            for item in items {
                components
                    .insert(item.key, component::add(item, role, common, guarantee, &mut topology));
            }
        }
    }
    (topology, components)
}

fn guarantee(root: &Section) -> Guarantee {
    let guarantees = [
        ("at-least-once", Guarantee::AtLeastOnce),
        ("at-most-once", Guarantee::AtMostOnce),
        ("exactly-once", Guarantee::ExactlyOnce),
    ];
    root.get("guarantee").and_then(|item| item.choice(&guarantees)).unwrap_or_default()
}

fn settings(root: &Section, topology: &mut Topology) {
    root.get("kind").and_then(|kind| kind.choice(&[("topology", ())]));
    if let Some((workers, bounds)) = root.get("workers").and_then(common::scale) {
        topology.workers(workers);
        bounds.map(|bounds| topology.autoscale_workers(bounds));
    }
    let timeout = root.get("message_timeout").and_then(|item| match item.word()? {
        "never" => Some(None),
        _ => common::duration(item).map(Some),
    });
    if let Some(timeout) = timeout {
        topology.message_timeout(timeout);
    }
    if let Some(cap) = root.get("max_pending").and_then(|item| item.integer(1..=u32::MAX)) {
        topology.max_pending(cap as usize);
    }
    if let Some(bytes) = root.get("max_tuple_bytes").and_then(|item| item.parse(parse_size)) {
        topology.max_tuple_bytes(bytes as usize);
    }
    if root.get("restart_together").and_then(Item::flag) == Some(true) {
        topology.restart_together();
    }
    if let Some(interval) = root.get("checkpoint_interval").and_then(common::duration) {
        topology.checkpoint_interval(interval);
    }
    if let Some(url) = root.get("state_store").and_then(Item::word) {
        topology.state_store(url);
    }
    for component in root.get("discard_state").and_then(Item::names).unwrap_or_default() {
        topology.discard_state(component);
    }
    for item in root.get("config").and_then(Item::entries).unwrap_or_default() {
        topology.config(item.key, item.any());
    }
}
