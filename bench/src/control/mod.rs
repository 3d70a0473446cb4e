//! The control workloads.
