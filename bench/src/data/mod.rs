//! The workloads of the data plane, each under `squall run` with default settings.

pub mod corpus;
mod shapes;
mod tuples;
pub mod word_count;

pub const WORKLOADS: &[crate::Workload] = &[
    ("word-count", word_count::throughput),
    ("memory", word_count::memory),
    ("pass-through", tuples::pass_through),
    ("styles", tuples::styles),
    ("shapes", shapes::shapes),
    ("stages", tuples::stages),
    ("windows", tuples::windows),
    ("latency", tuples::latency),
];
