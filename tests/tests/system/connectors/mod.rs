//! The connectors that need no server, from manifests.

mod files;
mod http;
#[expect(dead_code, reason = "the rest is for connectors to servers")]
#[path = "../../servers/support.rs"]
mod support;
