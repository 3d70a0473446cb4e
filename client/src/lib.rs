//! Talks to a cluster: finds the leader, retries, uploads and watches.
