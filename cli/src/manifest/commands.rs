//! `kind: batch` and `kind: service`.

use squall_app_master::commands::{CommandJob, CommandKind, DEFAULT_ATTEMPTS};
use squall_protocol::limits::MAX_SLOTS;

use super::common::{self, Common};
use super::reader::{Item, Section};
use crate::host::task;

pub const KEYS: &[&str] = &["command", "count", "gang", "attempts"];
const MAX_BATCH_TASKS: u32 = 1_000_000;

/// `common` is absent if that part of the manifest is wrong.
pub fn read(root: &Section, common: Option<&Common>) -> Option<CommandJob> {
    let kind = root.get("kind");
    if kind.is_none() {
        root.lacks(&["kind"], "`kind: batch` or `kind: service` to run a command");
    }
    let kinds = [("batch", CommandKind::Batch), ("service", CommandKind::Service)];
    let kind = kind.and_then(|kind| kind.choice(&kinds));
    let is_service = kind == Some(CommandKind::Service);
    let command = root.require("command").and_then(common::command);
    let gang = root.get("gang").and_then(Item::flag).unwrap_or(false);
    let max_count = if gang || is_service { MAX_SLOTS as u32 } else { MAX_BATCH_TASKS };
    let count = root.get("count").and_then(|count| count.integer(1..=max_count));
    let attempts = root.get("attempts").and_then(|item| item.integer(1..=u32::MAX));
    if is_service {
        root.forbid("attempts", "a service is restarted for ever: this is for `kind: batch`");
    }
    let common = common?;
    Some(CommandJob {
        kind: kind?,
        process: task::process(common, command?),
        count: count.unwrap_or(1),
        resources: common.resources,
        gang,
        placement: common.placement.clone(),
        attempts: attempts.unwrap_or(DEFAULT_ATTEMPTS),
    })
}
