//! Limits on what callers send. Whatever is refused here never reaches the log.

use serde::Serialize;
use squall_protocol::container::EnvValue;
use squall_protocol::drpc::MAX_ARGS_BYTES;
use squall_protocol::job::{JobSpec, Layout};
use squall_protocol::limits::*;
use squall_protocol::manager::{ManagerCall, Update};
use squall_protocol::master::MasterUpdate;
use squall_protocol::units::format_size;
use squall_protocol::{Refusal, Resources};

use crate::format::encoded_len;

/// Anything less cannot run a process, and would let one node hold grants without number.
const SMALLEST_CONTAINER: Resources = Resources::new(1, 1 << 20);

fn size(what: &str, bytes: usize, limit: usize) -> Result<(), Refusal> {
    if bytes <= limit {
        return Ok(());
    }
    let limit = format_size(limit as u64);
    Err(Refusal::Limit(format!("{what} takes {bytes} bytes, and the limit is {limit}")))
}

fn encoded(what: &str, value: &impl Serialize, limit: usize) -> Result<(), Refusal> {
    size(what, encoded_len(value), limit)
}

fn count(what: &str, count: usize, limit: usize) -> Result<(), Refusal> {
    if count <= limit {
        return Ok(());
    }
    Err(Refusal::Limit(format!("{count} {what} are too many: the limit is {limit}")))
}

fn container(resources: Resources) -> Result<(), Refusal> {
    if SMALLEST_CONTAINER.fits_in(resources) {
        return Ok(());
    }
    Err(Refusal::Invalid(format!(
        "a container of {resources} is too small: ask for at least {SMALLEST_CONTAINER}"
    )))
}

pub fn check_call(call: &ManagerCall) -> Result<(), Refusal> {
    match call {
        ManagerCall::SetTenants(call) => encoded("the list of tenants", call, MAX_SPEC_BYTES),
        ManagerCall::SetSecret(call) => size("the secret", call.value.0.len(), MAX_SECRET_BYTES),
        ManagerCall::Submit(call) | ManagerCall::Update(Update { submit: call, .. }) => {
            size("the job's platform", call.platform.len(), MAX_LABEL_BYTES)?;
            check_job(&call.spec)
        }
        ManagerCall::Rebalance(call) => check_layout(&call.layout),
        ManagerCall::Rescale(call) => check_layout(&call.layout),
        ManagerCall::Tap(call) => size("the component", call.component.len(), MAX_LABEL_BYTES),
        ManagerCall::Drpc(call) => {
            size("the function's name", call.function.len(), MAX_LABEL_BYTES)?;
            size("the request", call.args.len(), MAX_ARGS_BYTES)
        }
        ManagerCall::ServeNode(call) => {
            count("volumes", call.node.volumes.len(), MAX_VOLUMES)?;
            encoded("the node's description, with its labels,", &call.node, MAX_LABEL_BYTES)
        }
        ManagerCall::WriteRecord(call) => {
            count("blobs", call.record.blobs.len(), MAX_RECORD_BLOBS)?;
            size("the record", call.record.bytes.len(), MAX_RECORD_BYTES)
        }
        _ => Ok(()),
    }
}

fn check_layout(layout: &Layout) -> Result<(), Refusal> {
    if layout.workers.iter().chain(layout.parallelism.values()).any(|count| *count == 0) {
        let text = "a job needs at least one worker, and each component at least one task";
        return Err(Refusal::Invalid(text.to_owned()));
    }
    count("containers", layout.workers.unwrap_or(0) as usize, MAX_SLOTS)?;
    encoded("the layout", layout, MAX_LABEL_BYTES)
}

fn check_job(spec: &JobSpec) -> Result<(), Refusal> {
    check_layout(&spec.layout)?;
    encoded("the job's definition", spec, MAX_SPEC_BYTES)?;
    encoded("the placement", &spec.smallest_unit.placement, MAX_LABEL_BYTES)?;
    count("secrets", spec.secrets.len(), MAX_JOB_SECRETS)?;
    count("containers", spec.smallest_unit.count as usize, MAX_SLOTS)?;
    container(spec.master_resources)?;
    if spec.smallest_unit.count > 0 {
        container(spec.smallest_unit.each)?;
    }
    for value in spec.master.env.values() {
        if let EnvValue::Secret(name) = value
            && !spec.secrets.contains(name)
        {
            return Err(Refusal::Invalid(format!("the job uses secret {name} undeclared")));
        }
    }
    Ok(())
}

pub fn check_update(update: &MasterUpdate) -> Result<(), Refusal> {
    match update {
        MasterUpdate::Want { ask, give_up } => {
            count("containers", ask.slots.len().max(give_up.len()), MAX_SLOTS)?;
            encoded("the placement", &ask.placement, MAX_LABEL_BYTES)?;
            if ask.slots.is_empty() { Ok(()) } else { container(ask.each) }
        }
        MasterUpdate::Report(report) => encoded("the report", report, MAX_REPORT_BYTES),
        MasterUpdate::HandOver { outcome, .. } => encoded("the reason", outcome, MAX_REPORT_BYTES),
        MasterUpdate::Finish { reason, report, .. } => {
            size("the reason", reason.len(), MAX_REPORT_BYTES)?;
            encoded("the report", report, MAX_REPORT_BYTES)
        }
    }
}
