//! Random graphs of bolts that fan out, keep, join, fail and pause at random, beside a model that
//! follows every tuple by name. A message must be acked exactly when its whole tree is.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use anyhow::anyhow;
use parking_lot::Mutex;
use proptest::prelude::*;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use squall_topology::{Bolt, Emit, Failure, Grouping, Kept, Next, Output, Result, Row};
use squall_topology::{Spout, SpoutOutput, Topology};

use super::TestRun;
use crate::switchboard::Switchboard;

const MESSAGES_PER_TASK: usize = 25;

#[derive(Default)]
struct Tree {
    /// Copies of its tuples that have been sent and not acked.
    open: usize,
    failed: bool,
    /// Whether the spout heard `ack` or `fail`, each time that it heard.
    verdicts: Vec<bool>,
}

struct Model {
    random: SmallRng,
    trees: Vec<Tree>,
    /// The messages of each tuple, by the number that it carries.
    tuples: BTreeMap<i64, BTreeSet<usize>>,
    violations: Vec<String>,
    fail_rate: f64,
}

type Shared = Arc<Mutex<Model>>;

impl Model {
    fn emit(&mut self, emit: Emit, messages: BTreeSet<usize>) {
        let (name, mut copies) = (self.tuples.len() as i64, Vec::new());
        let emit = if self.random.random_bool(0.3) { emit.stream("side") } else { emit };
        emit.noting_tasks(&mut copies).emit((name,));
        messages.iter().for_each(|&message| self.trees[message].open += copies.len());
        self.tuples.insert(name, messages);
    }

    /// Decides a tuple's fate, and returns whether it is acked.
    fn settle(&mut self, name: i64) -> bool {
        let acked = !self.random.random_bool(self.fail_rate);
        for &message in &self.tuples[&name] {
            self.trees[message].open -= usize::from(acked);
            self.trees[message].failed |= !acked;
        }
        acked
    }

    fn hear(&mut self, message: u64, acked: bool) {
        let tree = &mut self.trees[message as usize];
        tree.verdicts.push(acked);
        if acked != (tree.open == 0) || acked == tree.failed {
            let (open, failed) = (tree.open, tree.failed);
            self.violations.push(format!("{message}: acked {acked}, open {open}, failed {failed}"));
        }
    }
}

struct Source(Shared, usize);

impl Spout for Source {
    fn next(&mut self, out: &mut SpoutOutput) -> Result<Next> {
        if self.1 == MESSAGES_PER_TASK {
            return Ok(Next::Done);
        }
        self.1 += 1;
        let mut model = self.0.lock();
        let message = model.trees.len();
        model.trees.push(Tree::default());
        model.emit(out.message(message as u64), [message].into());
        Ok(if model.random.random_bool(0.2) { Next::Idle } else { Next::More })
    }

    fn ack(&mut self, id: u64) {
        self.0.lock().hear(id, true);
    }

    fn fail(&mut self, id: u64, _: &Failure) {
        self.0.lock().hear(id, false);
    }
}

struct Step {
    model: Shared,
    board: Arc<OnceLock<Weak<Switchboard>>>,
    kept: Vec<(i64, Kept)>,
}

impl Step {
    /// Emits a tuple anchored to a few of the kept ones, and settles one of those.
    fn release_one(&mut self, model: &mut Model, out: &mut Output) {
        let anchors = &self.kept[model.random.random_range(..self.kept.len())..];
        if model.random.random_bool(0.6) {
            let messages =
                anchors.iter().flat_map(|(name, _)| model.tuples[name].clone()).collect();
            model.emit(out.anchored_to(anchors.iter().map(|(_, kept)| kept)), messages);
        }
        let (name, kept) = self.kept.swap_remove(model.random.random_range(..self.kept.len()));
        if model.settle(name) { kept.ack() } else { drop(kept) }
    }
}

impl Bolt for Step {
    type Input<'a> = Row<'a>;

    fn execute(&mut self, input: Row, out: &mut Output) -> Result<()> {
        let (name, shared) = (input.field_at(0)?, Arc::clone(&self.model));
        let model = &mut *shared.lock();
        if model.random.random_bool(0.1) {
            // Ends the turn here, perhaps in the middle of a message's rows.
            self.board.get().and_then(Weak::upgrade).unwrap().metronome.pulse.beat();
        }
        let kept = model.random.random_bool(0.3).then(|| out.keep());
        for _ in 0..model.random.random_range(0..3) {
            match model.random.random_bool(0.85) {
                true => model.emit(out.anchored(), model.tuples[&name].clone()),
                false => model.emit(out.unanchored(), BTreeSet::new()),
            }
        }
        let Some(kept) = kept else {
            return model.settle(name).then_some(()).ok_or_else(|| anyhow!("by chance"));
        };
        self.kept.push((name, kept));
        if model.random.random_bool(0.5) {
            self.release_one(model, out);
        }
        Ok(())
    }

    fn tick(&mut self, out: &mut Output) -> Result<()> {
        let model = Arc::clone(&self.model);
        while !self.kept.is_empty() {
            self.release_one(&mut model.lock(), out);
        }
        Ok(())
    }
}

fn grouping(random: &mut SmallRng) -> Grouping {
    let key = || vec!["name".to_owned()];
    match random.random_range(0..7) {
        0 => Grouping::Fields(key()),
        1 => Grouping::PartialKey(key()),
        2 => Grouping::All,
        3 => Grouping::Global,
        // Two copies to one task are two tuples.
        4 => Grouping::custom(|_, tasks, chosen| chosen.extend([tasks[0], tasks[0]])),
        _ => Grouping::Shuffle,
    }
}

fn run(seed: u64, fail_rate: f64) -> Model {
    let mut random = SmallRng::seed_from_u64(seed);
    let (trees, tuples, violations) = Default::default();
    let model = Model { random: random.fork(), trees, tuples, violations, fail_rate };
    let (model, board) = (Arc::new(Mutex::new(model)), Arc::new(OnceLock::new()));
    let (spouts, bolts) = (random.random_range(1..3), random.random_range(1..5));
    let mut topology = Topology::new("random");
    for index in 0..spouts + bolts {
        let (model, board, name) = (Arc::clone(&model), Arc::clone(&board), index.to_string());
        let tasks = random.random_range(1..4);
        if index < spouts {
            let mut spout = topology.spout(&name, move || Source(Arc::clone(&model), 0));
            spout
                .parallelism(tasks)
                .stream_fields("default", &["name"])
                .stream_fields("side", &["name"]);
            continue;
        }
        let make =
            move || Step { model: Arc::clone(&model), board: Arc::clone(&board), kept: Vec::new() };
        let mut bolt = topology.bolt(&name, make);
        bolt.parallelism(tasks)
            .stream_fields("default", &["name"])
            .stream_fields("side", &["name"]);
        bolt.tick(Duration::from_millis(random.random_range(1..100)));
        let mut source =
            || (random.random_range(0..index), ["default", "side"][random.random_range(..2usize)]);
        for (from, stream) in BTreeSet::from([source(), source(), source()]) {
            bolt.input((&*from.to_string(), stream), grouping(&mut random));
        }
    }
    let mut run = TestRun::with_seed(topology, seed).unwrap();
    board.set(Arc::downgrade(&run.board)).unwrap();
    run.finish().unwrap();
    drop(run);
    Arc::into_inner(model).unwrap().into_inner()
}

proptest! {
    #[test]
    fn a_message_is_acked_exactly_when_its_whole_tree_is(
        seed in any::<u64>(), fail_rate in prop::sample::select(vec![0.0, 0.01, 0.2]),
    ) {
        let model = run(seed, fail_rate);
        prop_assert_eq!(model.violations, Vec::<String>::new());
        prop_assert!(model.trees.len() >= MESSAGES_PER_TASK);
        for tree in model.trees {
            prop_assert_eq!(tree.verdicts, [!tree.failed]);
        }
    }
}
