//! The worker: tasks, channels, acking and multilang.
