//! The multilang workloads.
