//! The scaler against a model: a queue, a spout, and two bolts in a row.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use squall_topology::Grouping;
use squall_topology::plan::{Component, Input, Settings};

use super::*;

const SEEDS: u64 = 300;
const STEP: f64 = SAMPLE_INTERVAL.as_secs_f64();
/// After a change: the pause, and the trial, in which no sample is taken.
const PAUSE: f64 = 0.5;
const BLIND: f64 = 3.0;

struct Model {
    rng: StdRng,
    /// By bolt: its tasks, and what each can do in a second.
    tasks: [u32; 2],
    speeds: [f64; 2],
    /// The most that the first bolt can do with any number of tasks.
    ceiling: f64,
    workers: u32,
    /// More workers than these are refused; and declined, after a wait.
    quota: u32,
    room: u32,
    shows_lag: bool,
    /// How much of its work shows in the capacity of a bolt that is not saturated.
    candour: f64,
    backlog: f64,
    seconds: f64,
    memory: Memory,
}

impl Model {
    fn new(seed: u64) -> Self {
        let mut rng = StdRng::seed_from_u64(seed);
        Self {
            speeds: [100.0, rng.random_range(50.0..1000.0)],
            shows_lag: rng.random(),
            rng,
            tasks: [1, 1],
            ceiling: f64::MAX,
            workers: 1,
            quota: u32::MAX,
            room: u32::MAX,
            candour: 1.0,
            backlog: 0.0,
            seconds: 0.0,
            memory: Memory::default(),
        }
    }

    fn plan(&self) -> Arc<Plan> {
        let bolts = ["a", "b"].into_iter().enumerate().map(|(index, name)| Component {
            name: name.to_owned(),
            tasks: 0..self.tasks[index],
            inputs: vec![Input { component: index, stream: 0, grouping: Grouping::Shuffle }],
            bounds: Some(1..=200),
            ..Component::default()
        });
        let spout = Component { name: "_in".to_owned(), tasks: 0..1, ..Component::default() };
        let settings =
            Settings { workers: self.workers, worker_bounds: Some(1..=100), ..Settings::default() };
        let components = [spout].into_iter().chain(bolts).collect();
        Arc::new(Plan { name: "model".parse().unwrap(), settings, components })
    }

    fn flow(&mut self, load: f64, seconds: f64) -> Vec<Sample> {
        let mut can = [0, 1].map(|bolt| f64::from(self.tasks[bolt]) * self.speeds[bolt]);
        can[0] = can[0].min(self.ceiling);
        self.backlog += load * self.rng.random_range(0.95..1.05) * seconds;
        let rate = (self.backlog / seconds).min(can[0]).min(can[1]);
        self.backlog = (self.backlog - rate * seconds).max(0.0);
        self.seconds += seconds;
        let spout =
            Sample { busy: 0.01, rate, lag: self.shows_lag.then_some(self.backlog.round()) };
        let shown = |busy: f64| if busy < SATURATED { busy * self.candour } else { busy };
        let bolts = can.map(|can| Sample { busy: shown(rate / can), rate, lag: None });
        [spout].into_iter().chain(bolts).collect()
    }

    /// Gives the seconds into the run at which the job changed, and by how many tasks.
    fn run(&mut self, seconds: f64, load: impl Fn(f64) -> f64) -> Vec<(f64, i32)> {
        let (start, mut changes) = (self.seconds, Vec::new());
        let mut scaler = Scaler::new(&self.plan()).unwrap();
        while self.seconds < start + seconds {
            let load = load(self.seconds - start);
            let samples = self.flow(load, STEP);
            let now = (self.seconds * 1000.0) as u64;
            let Some(layout) = scaler.observe(samples, &mut self.memory, now) else { continue };
            let workers = layout.workers.unwrap_or(self.workers);
            if workers > self.quota {
                self.memory.note_refusal(&self.plan(), now);
                continue;
            }
            if workers > self.room {
                self.flow(load, 20.0);
            } else {
                let before: u32 = self.tasks.iter().sum();
                for (name, tasks) in ["a", "b"].into_iter().zip(&mut self.tasks) {
                    *tasks = *layout.parallelism.get(name).unwrap_or(tasks);
                }
                (self.workers, self.backlog) = (workers, self.backlog + load * PAUSE);
                let added = self.tasks.iter().sum::<u32>() as i32 - before as i32;
                changes.push((self.seconds - start, added));
                self.flow(load, BLIND);
            }
            scaler = Scaler::new(&self.plan()).unwrap();
        }
        changes
    }
}

#[test]
fn a_fourfold_step_up_or_down_settles_within_a_minute_and_stays_settled() {
    for seed in 0..SEEDS {
        let mut model = Model::new(seed);
        let low: f64 = model.rng.random_range(45.0..600.0);
        model.run(600.0, |_| low);
        let (tasks, workers) = (model.tasks, model.workers);

        let up = model.run(600.0, |_| 4.0 * low);
        assert!(up.iter().all(|&(at, _)| at <= 60.0), "seed {seed}: {up:?}");
        // What it took to work off the backlog may be given back, once.
        assert!(up.iter().rev().skip(1).all(|&(_, added)| added > 0), "seed {seed}: {up:?}");
        assert!(model.backlog < 1.0 && model.tasks[0] > tasks[0] && model.workers >= workers);

        let down = model.run(600.0, |_| low);
        assert!(matches!(down[..], [(..=60.0, ..0)]), "seed {seed}: {down:?}");
        assert!(model.backlog < 1.0 && f64::from(model.tasks[0] - 1) * 100.0 * TARGET < low * 1.1);
    }
}

#[test]
fn a_load_that_keeps_swinging_is_soon_left_its_peak_size() {
    for seed in 0..SEEDS {
        let mut model = Model::new(seed);
        let half: f64 = model.rng.random_range(10.0..50.0);
        let load = |at: f64| if at % (2.0 * half) < half { 800.0 } else { 200.0 };
        let changes = model.run(1500.0, load);
        // The load falls 15 to 75 times.
        let shrinkings = changes.iter().filter(|&&(_, added)| added < 0);
        assert!(shrinkings.count() <= 5, "seed {seed}: {changes:?}");
    }
}

#[test]
fn a_bolt_that_only_looks_idle_is_not_cut_to_a_size_that_the_same_load_saturated() {
    for seed in 0..SEEDS {
        let mut model = Model { candour: 0.3, speeds: [100.0, 1e6], ..Model::new(seed) };
        let up = model.run(180.0, |_| 700.0);
        let mut since_shrinking = up.iter().skip_while(|&&(_, added)| added > 0);
        assert!(since_shrinking.all(|&(_, added)| added < 0), "seed {seed}: {up:?}");
        assert!(model.backlog < 1.0 && (8..=10).contains(&model.tasks[0]), "seed {seed}: {up:?}");

        let down = model.run(90.0, |_| 175.0);
        assert!(matches!(down[..], [(..=60.0, ..0)]), "seed {seed}: {down:?}");
        assert_eq!(model.tasks, [3, 1], "seed {seed}");
    }
}

#[test]
fn tasks_that_do_not_help_are_not_doubled_again() {
    let mut model = Model { ceiling: 200.0, speeds: [100.0, 1e6], ..Model::new(0) };
    model.run(240.0, |_| 1000.0);
    assert_eq!(model.tasks, [4, 1]);
}

#[test]
fn tasks_still_grow_when_the_quota_or_the_nodes_have_no_more_workers() {
    for (quota, room) in [(3, u32::MAX), (u32::MAX, 3)] {
        let mut model = Model { quota, room, ..Model::new(0) };
        model.run(200.0, |_| 2000.0);
        assert!(model.backlog < 1.0 && (2..=3).contains(&model.workers), "{}", model.workers);
        (model.quota, model.room) = (u32::MAX, u32::MAX);
        model.run(400.0, |_| 2000.0);
        assert!(model.workers > 3);
    }
}

#[test]
fn a_backlog_that_is_nearly_gone_adds_no_tasks() {
    let [blind, seeing] = [false, true].map(|shows_lag| {
        let (tasks, speeds) = ([4, 1], [100.0, 1e6]);
        let mut model =
            Model { shows_lag, tasks, speeds, workers: 2, backlog: 2500.0, ..Model::new(0) };
        model.run(15.0, |_| 240.0).len()
    });
    assert_eq!((blind, seeing), (1, 0));
}
