//! Real processes over real QUIC, with no need for root.

mod access;
mod agents;
mod cli;
mod commands;
mod connectors;
mod http;
mod managers;
mod manifests;
mod topologies;
