//! Write stream topologies for Squall.
