//! The `squall` command.

pub mod host;
pub mod manifest;
pub mod package;
