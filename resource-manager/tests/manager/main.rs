//! Real managers in this process, spoken to over QUIC as users, agents and masters would.

mod access;
mod blobs;
mod jobs;
mod limits;
mod logs;
mod replication;
mod roles;
mod state;
mod support;
