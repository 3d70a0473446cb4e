//! The data workloads.
