//! The control workloads.

pub const WORKLOADS: &[crate::Workload] = &[];
