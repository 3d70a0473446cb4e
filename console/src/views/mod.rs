//! The JSON that both the API and `squall --json` give. CPU is in cores, memory in bytes, spans of
//! time in seconds and moments in RFC 3339.

mod cluster;
mod figures;
mod jobs;
mod logs;

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use squall_protocol::UnixMillis;
use squall_protocol::units::{InvalidAmount, parse_cpu, parse_size};
use utoipa::ToSchema;

pub use self::cluster::*;
pub use self::figures::*;
pub use self::jobs::*;
pub use self::logs::*;

pub const UNLIMITED: u64 = u64::MAX;

/// RFC 3339 in UTC, to the second.
pub fn time(at: UnixMillis) -> String {
    Timestamp::from_second((at / 1000) as i64).unwrap_or(Timestamp::MAX).to_string()
}

pub fn now() -> UnixMillis {
    Timestamp::now().as_millisecond() as UnixMillis
}

pub fn ago(span: Duration) -> UnixMillis {
    now().saturating_sub(span.as_millis() as u64)
}

/// `None`, and so `null`, where there is no limit.
fn limited(amount: u64) -> Option<u64> {
    (amount != UNLIMITED).then_some(amount)
}

/// Cores or `unlimited`, as millicores.
pub fn cpu_limit(text: &str) -> Result<u64, InvalidAmount> {
    if text == "unlimited" { Ok(UNLIMITED) } else { parse_cpu(text) }
}

/// A size or `unlimited`, as bytes.
pub fn size_limit(text: &str) -> Result<u64, InvalidAmount> {
    if text == "unlimited" { Ok(UNLIMITED) } else { parse_size(text) }
}

/// `null` means no limit.
#[derive(Serialize, ToSchema)]
pub struct Resources {
    pub cpu: Option<f64>,
    pub memory: Option<u64>,
}

impl From<squall_protocol::Resources> for Resources {
    fn from(amount: squall_protocol::Resources) -> Self {
        let cpu = limited(amount.millicores).map(|_| amount.cores());
        Self { cpu, memory: limited(amount.memory_bytes) }
    }
}
