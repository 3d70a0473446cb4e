//! `audit`.

use anyhow::Result;
use serde_json::json;
use squall_client::Client;
use squall_console::views;
use squall_protocol::TenantName;
use squall_protocol::manager::ReadAudit;

use crate::output::{self, or_dash, time};

pub async fn audit(client: &Client, tenant: Option<TenantName>, json: bool) -> Result<()> {
    output::list(
        json,
        &client.call(ReadAudit { tenant }).await?,
        |it| json!(views::AuditEntry::from(it)),
        ["TIME", "WHO", "TENANT", "ACTION"],
        |it| [time(it.at), it.who.clone(), or_dash(it.tenant.as_ref()), it.action.clone()],
    )
}
