//! From samples to the rows that are printed.

use comfy_table::Table;
use serde::Serialize;

/// One run of one contestant.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sample {
    pub value: f64,
    pub cpu_seconds: Option<f64>,
    pub peak_memory_bytes: Option<f64>,
}

impl From<f64> for Sample {
    fn from(value: f64) -> Self {
        Self { value, ..Self::default() }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Unit {
    /// More is better.
    Rate(&'static str),
    /// Less is better.
    Cost(&'static str),
}

#[derive(Clone, Debug, Serialize)]
pub struct Row {
    workload: String,
    peer: String,
    unit: &'static str,
    /// The median.
    ours: f64,
    theirs: Option<f64>,
    /// Above 1, Squall is better.
    ratio: Option<f64>,
    /// The ratio to reach.
    target: Option<f64>,
    our_runs: Runs,
    their_runs: Option<Runs>,
    #[serde(skip)]
    more_is_better: bool,
}

#[derive(Clone, Debug, Serialize)]
struct Runs {
    least: f64,
    most: f64,
    cpu_seconds: Option<f64>,
    peak_memory_bytes: Option<f64>,
}

impl Runs {
    fn of(samples: &[Sample]) -> Self {
        let values = || samples.iter().map(|sample| sample.value);
        Self {
            least: values().fold(f64::INFINITY, f64::min),
            most: values().fold(f64::NEG_INFINITY, f64::max),
            cpu_seconds: median(samples.iter().filter_map(|sample| sample.cpu_seconds)),
            peak_memory_bytes: median(samples.iter().filter_map(|sample| sample.peak_memory_bytes)),
        }
    }
}

impl Row {
    /// A figure of ours, as yet compared with nothing.
    pub fn new(workload: impl Into<String>, unit: Unit, ours: &[Sample]) -> Self {
        let (Unit::Rate(name) | Unit::Cost(name)) = unit;
        Self {
            workload: workload.into(),
            peer: String::new(),
            unit: name,
            ours: median(ours.iter().map(|sample| sample.value)).unwrap_or(f64::NAN),
            theirs: None,
            ratio: None,
            target: None,
            our_runs: Runs::of(ours),
            their_runs: None,
            more_is_better: matches!(unit, Unit::Rate(_)),
        }
    }

    pub fn beside(self, peer: &str, samples: &[Sample], target: impl Into<Option<f64>>) -> Self {
        let theirs = median(samples.iter().map(|sample| sample.value));
        let ratio =
            theirs.map(|it| if self.more_is_better { self.ours / it } else { it / self.ours });
        let their_runs = Some(Runs::of(samples));
        Self { peer: peer.to_owned(), theirs, ratio, target: target.into(), their_runs, ..self }
    }

    pub fn misses_target(&self) -> bool {
        self.ratio.zip(self.target).is_some_and(|(ratio, target)| ratio < target)
    }

    /// Compares the figure with a limit that it must reach or stay under.
    pub fn bounded(self, bound: f64) -> Self {
        Self { their_runs: None, ..self.beside("bound", &[bound.into()], 1.0) }
    }
}

pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    Some((values.get(values.len() / 2)? + values[(values.len() - 1) / 2]) / 2.0)
}

pub fn table(rows: &[Row]) -> Table {
    let mut table = Table::new();
    table.load_style(comfy_table::presets::ASCII_MARKDOWN);
    table.set_header(["Workload", "Unit", "Squall", "Peer", "Peer's figure", "Ratio", "Target"]);
    for row in rows {
        let missed = row.misses_target();
        let target =
            row.target.map(|target| format!("{target}{}", if missed { " MISSED" } else { "" }));
        table.add_row([
            row.workload.clone(),
            row.unit.to_owned(),
            figure(row.ours, Some(&row.our_runs)),
            row.peer.clone(),
            row.theirs.map(|theirs| figure(theirs, row.their_runs.as_ref())).unwrap_or_default(),
            row.ratio.map(|ratio| format!("{ratio:.2}")).unwrap_or_default(),
            target.unwrap_or_default(),
        ]);
    }
    table
}

fn figure(median: f64, runs: Option<&Runs>) -> String {
    let mut text = number(median);
    if let Some(Runs { least, most, cpu_seconds, peak_memory_bytes }) = runs {
        text += &format!(" ({}-{})", number(*least), number(*most));
        text.extend(cpu_seconds.map(|seconds| format!(", {seconds:.1} CPU-s")));
        text.extend(
            peak_memory_bytes.map(|bytes| format!(", {:.0} MiB", bytes / f64::from(1 << 20))),
        );
    }
    text
}

/// To about three digits.
pub fn number(value: f64) -> String {
    let decimals = (2.0 - value.abs().log10().floor()).clamp(0.0, 3.0) as usize;
    format!("{value:.decimals$}")
}
