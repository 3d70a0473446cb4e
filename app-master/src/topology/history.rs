//! What a topology's next master must know, and whether another build may take it over.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use squall_protocol::JobId;
use squall_state::Checkpoint;
use squall_topology::Grouping;
use squall_topology::plan::Plan;

use crate::record::Stored;
use crate::scaler::Memory;
use crate::totals::Totals;

/// By a component's name and a state's, with a newline between: the fields that it is keyed by.
pub type Outline = BTreeMap<String, String>;

/// In place of a state's name, which cannot start so.
const POSITIONS: &str = "$positions";
const DISCARDED: &str = "$discarded";
/// In place of both names. Its value is the address of the job's bucket.
const BUCKET: &str = "$bucket";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    /// A record passes to the next job of the same name.
    pub job: Option<JobId>,
    /// The last revision whose workers all started.
    pub ran: Option<u32>,
    /// The slot of each worker.
    pub seats: Vec<u32>,
    /// The counts of workers that have ended.
    pub retired: Totals,
    pub outline: Outline,
    pub checkpoint: Checkpoint,
    pub scaling: Box<Memory>,
}

impl History {
    pub fn bucket(&self) -> Option<&str> {
        self.outline.get(BUCKET).map(String::as_str)
    }

    /// The error says why the job must not start on what an earlier one of its name has left.
    pub fn take_over(stored: Stored, job: JobId, plan: &Plan) -> Result<Self, String> {
        let mut history =
            if let Stored::Topology(history) = stored { history } else { Self::default() };
        let own = outline(plan);
        if history.job != Some(job) {
            let mut checkpoint = history.checkpoint;
            if checkpoint.closed || checkpoint.number == 0 {
                // That job got to the end of its input, so this is another run.
                checkpoint = Checkpoint { number: checkpoint.number, ..Checkpoint::default() };
            } else {
                check_succession(&history.outline, &own).map_err(|why| {
                    format!("the state that is kept under this name does not fit: {why}")
                })?;
            }
            history = Self { job: Some(job), checkpoint, ..Self::default() };
        }
        history.outline = own;
        history.seats = resized(&history.seats, plan.settings.workers as usize);
        Ok(history)
    }
}

/// The first of these slots, and then the lowest that are free.
pub fn resized(slots: &[u32], count: usize) -> Vec<u32> {
    let free = (0..).filter(|slot| !slots.contains(slot));
    slots.iter().copied().chain(free).take(count).collect()
}

pub fn outline(plan: &Plan) -> Outline {
    let mut outline = Outline::new();
    for component in plan.components.iter().filter(|_| plan.is_checkpointed()) {
        let keys = component.inputs.iter().filter_map(|input| match &input.grouping {
            Grouping::Fields(key) => Some(format!("({})", key.join(", "))),
            _ => None,
        });
        let key = keys.min().unwrap_or_else(|| "no field".to_owned());
        // The engine's own states are empty once a job has been handed over.
        let states = component.states.iter().map(String::as_str).filter(|it| !it.starts_with('$'));
        for state in states.chain(component.is_spout().then_some(POSITIONS)) {
            outline.insert(format!("{}\n{state}", component.name), key.clone());
        }
    }
    let discarded = plan.settings.discarded_state.iter();
    outline.extend(discarded.map(|component| (format!("{component}\n{DISCARDED}"), String::new())));
    outline.extend(plan.settings.state_store.clone().map(|url| (BUCKET.to_owned(), url)));
    outline
}

/// Refuses a build that would leave state behind, or look it up by other keys.
pub fn check_succession(old: &Outline, new: &Outline) -> Result<(), String> {
    let keeps_positions = new.keys().any(|name| name.ends_with(POSITIONS));
    let [before, after] =
        [old, new].map(|it| it.get(BUCKET).map_or("the managers' store", |it| it));
    if before != after && old.keys().any(|name| name.ends_with(POSITIONS)) {
        return Err(format!(
            "its state is in {before}, and would be looked for in {after}. Keep `state_store` as it \
             was, or drop all state with --fresh"
        ));
    }
    for (name, key) in old.iter().filter(|(name, _)| *name != BUCKET) {
        let (component, state) = name.split_once('\n').unwrap_or((name, ""));
        if state == DISCARDED || new.contains_key(&format!("{component}\n{DISCARDED}")) {
            continue;
        }
        let problem = match new.get(name) {
            Some(new_key) if new_key == key => continue,
            None if state == POSITIONS && !keeps_positions => continue,
            None if state == POSITIONS => {
                format!("the spout `{component}` has positions, and would be gone")
            }
            None => format!("the state `{state}` of `{component}` would be orphaned"),
            Some(new_key) => {
                format!(
                    "the state `{state}` of `{component}` is keyed by {key}, and would be read by {new_key}"
                )
            }
        };
        return Err(format!(
            "{problem}. Keep it as it was; or rename or remove the component, and list its old name \
             under `discard_state`; or drop all state with --fresh"
        ));
    }
    Ok(())
}
