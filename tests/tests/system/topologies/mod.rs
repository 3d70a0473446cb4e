//! Tests of topologies.
