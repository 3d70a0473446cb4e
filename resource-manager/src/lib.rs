//! Raft, cluster state, tenants, the scheduler and the blob store.

pub mod scheduler;
