//! The multilang workloads.

pub const WORKLOADS: &[crate::Workload] = &[];
