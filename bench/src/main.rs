//! Benchmarks, beside their peers.

mod control;
mod data;
mod multilang;

fn main() {}
