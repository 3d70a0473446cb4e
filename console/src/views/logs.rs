//! Lines of a job's logs, and the containers that they come from.

use std::str::FromStr;

use anyhow::Context;
use serde::{Deserialize, Serialize};
use squall_protocol::container::ContainerRole;
use squall_protocol::job::LogChunk;
use utoipa::ToSchema;

use super::{role_name, time};

#[derive(Serialize, ToSchema)]
pub struct LogLine {
    at: String,
    pub role: &'static str,
    pub slot: u32,
    /// `stdout` or `stderr`.
    stream: &'static str,
    pub line: String,
}

impl LogLine {
    pub fn all_in(chunk: &LogChunk) -> impl Iterator<Item = Self> {
        let at = time(chunk.at);
        chunk.bytes.split_inclusive(|&byte| byte == b'\n').map(move |line| Self {
            at: at.clone(),
            role: role_name(chunk.role),
            slot: chunk.slot,
            stream: if chunk.stderr { "stderr" } else { "stdout" },
            line: String::from_utf8_lossy(line).trim_end_matches('\n').to_owned(),
        })
    }
}

/// One container, written `worker-1`, or all of a role, written `worker`.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Containers {
    role: ContainerRole,
    slot: Option<u32>,
}

impl Containers {
    pub fn wrote(self, chunk: &LogChunk) -> bool {
        chunk.is_gap() || (self.role == chunk.role && self.slot.is_none_or(|it| it == chunk.slot))
    }
}

impl FromStr for Containers {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let (role, slot) = text.split_once('-').map_or((text, None), |it| (it.0, Some(it.1)));
        let roles = [ContainerRole::Master, ContainerRole::Worker, ContainerRole::Task];
        let role = roles.into_iter().find(|it| role_name(*it) == role);
        let (role, slot) = role.zip(slot.map(str::parse).transpose().ok()).context(
            "write master, worker or task, or one of them with a slot that `squall status` shows, \
             such as worker-1",
        )?;
        Ok(Self { role, slot })
    }
}

impl TryFrom<String> for Containers {
    type Error = anyhow::Error;

    fn try_from(text: String) -> anyhow::Result<Self> {
        text.parse()
    }
}
