//! `squall nimbus`, on ports that the system picks.

use crate::{Running, Squall};

pub struct Gateway {
    pub process: Running,
    /// Both are HOST:PORT.
    pub thrift: String,
    pub rest: String,
}

impl Gateway {
    pub fn start(user: &Squall) -> Self {
        let mut process = user.spawn(&["nimbus", "--port", "0", "--ui-port", "0"]);
        process.wait_for_text("http://");
        let log = process.stderr();
        let address = |before: &str| {
            log.lines().find_map(|line| line.strip_prefix(before)).unwrap().to_owned()
        };
        let rest = address("Storm UI's API is at http://");
        Self { thrift: address("Nimbus's API is at "), rest, process }
    }
}
