//! What a topology's next master must know, and whether another build may take it over.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use squall_protocol::JobId;
use squall_state::Checkpoint;
use squall_topology::plan::{Input, Plan};
use squall_topology::{DEFAULT_STREAM, Grouping};

use crate::record::Stored;
use crate::scaler::Memory;
use crate::totals::Totals;

/// By a component's name and a state's, with a newline between: the keys of its inputs, one a line.
pub type Outline = BTreeMap<String, String>;

/// In place of a state's name, which cannot start so.
const POSITIONS: &str = "$positions";
/// Of a spout that serves a function, which has nothing to resume from.
const CALLS: &str = "$calls";
/// Followed by a source. Its value is the key of that input.
const INPUT: &str = "$input ";
/// Its value lists the sources of a bolt that goes by their order.
const ORDER: &str = "$order";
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
        let mut add =
            |name: &str, value| outline.insert(format!("{}\n{name}", component.name), value);
        let inputs = &component.inputs;
        if component.is_spout() {
            add(if component.function.is_some() { CALLS } else { POSITIONS }, String::new());
        }
        // The engine's own states are empty once a job has been handed over.
        for state in component.states.iter().filter(|it| !it.starts_with('$')) {
            add(state, Vec::from_iter(BTreeSet::from_iter(inputs.iter().map(key_of))).join("\n"));
            for input in inputs {
                add(&format!("{INPUT}{}", source_of(plan, input)), key_of(input));
            }
            if component.has_ordered_inputs {
                add(ORDER, Vec::from_iter(inputs.iter().map(|it| source_of(plan, it))).join(", "));
            }
        }
    }
    let discarded = plan.settings.discarded_state.iter();
    outline.extend(discarded.map(|component| (format!("{component}\n{DISCARDED}"), String::new())));
    outline.extend(plan.settings.state_store.clone().map(|url| (BUCKET.to_owned(), url)));
    outline
}

fn key_of(input: &Input) -> String {
    match &input.grouping {
        Grouping::Fields(key) => format!("({})", key.join(", ")),
        _ => "no field".to_owned(),
    }
}

fn source_of(plan: &Plan, input: &Input) -> String {
    match plan.source(input) {
        (source, stream) if stream.name == DEFAULT_STREAM => format!("`{}`", source.name),
        (source, stream) => format!("stream `{}` of `{}`", stream.name, source.name),
    }
}

fn is_checkpointed(outline: &Outline) -> bool {
    outline.keys().any(|name| name.ends_with(POSITIONS) || name.ends_with(CALLS))
}

/// Refuses a build that would leave state behind, or look it up by other keys.
pub fn check_succession(old: &Outline, new: &Outline) -> Result<(), String> {
    let [before, after] =
        [old, new].map(|it| it.get(BUCKET).map_or("the managers' store", |it| it));
    if before != after && is_checkpointed(old) {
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
            None if [CALLS, ORDER].contains(&state) || state.starts_with(INPUT) => continue,
            None if state == POSITIONS && !is_checkpointed(new) => continue,
            None if state == POSITIONS => {
                format!("the spout `{component}` has positions, and would be gone")
            }
            None => format!("the state `{state}` of `{component}` would be orphaned"),
            Some(sources) if state == ORDER => format!(
                "the state of `{component}` goes by the order of its inputs, which is {key} and would be {sources}"
            ),
            Some(new_key) if state.starts_with(INPUT) => format!(
                "the state of `{component}` is keyed by {key} of {}, and would be read by {new_key}",
                &state[INPUT.len()..]
            ),
            // Inputs may come and go, as long as some key stays.
            Some(keys) if keys.lines().any(|new| key.lines().any(|old| old == new)) => continue,
            Some(keys) => {
                let [key, new_key] = [key, keys].map(|keys| keys.replace('\n', " or "));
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

#[cfg(test)]
mod tests {
    use squall_topology::plan::{Component, Settings, Stream};

    use super::*;

    /// Spouts `a` and `b`, one that serves a function, and a stateful bolt with these inputs.
    fn plan(inputs: &[(usize, &str)], has_ordered_inputs: bool) -> Plan {
        let streams = vec![Stream { name: DEFAULT_STREAM.into(), fields: Vec::new() }];
        let named = |name: &str| Component {
            name: name.into(),
            streams: streams.clone(),
            ..Component::default()
        };
        let input = |&(component, key): &(usize, &str)| Input {
            component,
            stream: 0,
            grouping: Grouping::Fields(vec![key.into()]),
        };
        let (inputs, states) = (inputs.iter().map(input).collect(), vec!["values".into()]);
        let components = vec![
            named("a"),
            named("b"),
            Component { inputs, states, has_ordered_inputs, ..named("bolt") },
            Component { function: Some("f".into()), ..named("calls") },
        ];
        Plan { name: "job".parse().unwrap(), settings: Settings::default(), components }
    }

    fn refusal(old: &Plan, new: &Plan) -> String {
        check_succession(&outline(old), &outline(new)).err().unwrap_or_default()
    }

    #[test]
    fn inputs_may_come_go_and_move_but_not_change_their_key() {
        let change = |old, new| refusal(&plan(old, false), &plan(new, false));
        let (both, one) = (&[(0, "id"), (1, "order")][..], &[(1, "order")][..]);
        assert_eq!(change(both, one) + &change(one, both), "");
        assert_eq!(change(both, &[(1, "order"), (0, "id")]) + &change(one, &[(0, "order")]), "");
        assert!(change(both, &[(0, "id"), (1, "user")]).contains("(order) of `b`"));
        assert!(change(one, &[(0, "user")]).contains("would be read by (user)"));
    }

    #[test]
    fn a_bolt_that_goes_by_the_order_of_its_inputs_keeps_them() {
        let old = plan(&[(0, "id"), (1, "id")], true);
        assert_eq!(refusal(&old, &old), "");
        assert!(refusal(&old, &plan(&[(1, "id"), (0, "id")], true)).contains("would be `b`, `a`"));
        assert!(refusal(&old, &plan(&[(0, "id")], true)).contains("order of its inputs"));
    }

    #[test]
    fn a_function_may_go_and_its_job_cannot_change_stores() {
        let mut old = plan(&[(0, "id")], false);
        let mut new = old.clone();
        new.components.pop();
        assert_eq!(refusal(&old, &new), "");

        old.components[..2].iter_mut().for_each(|spout| spout.function = Some("g".into()));
        let mut moved = old.clone();
        moved.settings.state_store = Some("s3://bucket".into());
        assert!(refusal(&old, &moved).contains("`state_store`"));
    }
}
