//! Turns what a user names into what a cluster runs.
