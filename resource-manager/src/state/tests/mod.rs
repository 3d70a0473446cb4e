//! Builders shared by the tests of the state, the leader and the stored formats.

mod bounds;
mod golden;
mod invariants;
mod records;

use std::collections::BTreeMap;
use std::time::Duration;

use squall_protocol::agent::NodeSpec;
use squall_protocol::job::{JobReport, JobSpec, JobState, Unit};
use squall_protocol::{BlobHash, JobId, Resources, TenantName};

pub use self::golden::golden;
use super::{BlobId, Command, Proposal, State};

pub const PLATFORM: &str = "x86_64-linux";
pub const PROGRAM: BlobHash = BlobHash([7; 32]);
pub const PATIENCE: Duration = Duration::from_secs(30);
pub const WORKER: Resources = Resources::new(1000, 1 << 30);

pub fn proposal(at: u64, command: Command) -> Proposal {
    Proposal { at, request: None, by: None, command }
}

#[track_caller]
pub fn apply(state: &mut State, command: Command) -> u64 {
    state.apply(proposal(0, command)).0.unwrap()
}

/// With [`PROGRAM`] stored for the default tenant.
pub fn state_with_program() -> State {
    let mut state = State::default();
    let reserve = Command::ReserveBlob { tenant: TenantName::default(), hash: PROGRAM, bytes: 9 };
    let blob = BlobId(apply(&mut state, reserve));
    apply(&mut state, Command::StoreBlob(blob));
    state
}

pub fn node(name: &str, workers: u64) -> NodeSpec {
    NodeSpec {
        name: name.parse().unwrap(),
        address: "host:7601".to_owned(),
        capacity: WORKER * workers,
        labels: BTreeMap::new(),
        volumes: Default::default(),
        isolates: true,
        release: "0.1.0".to_owned(),
        platform: PLATFORM.to_owned(),
    }
}

pub fn spec(program: BlobHash) -> JobSpec {
    JobSpec::plain(program, Unit { each: WORKER, count: 1, placement: Default::default() })
}

pub fn update(tenant: TenantName, name: &str, spec: JobSpec, fresh: bool) -> Command {
    let (name, platform, spec) = (name.parse().unwrap(), PLATFORM.to_owned(), Box::new(spec));
    Command::Update { tenant, name, spec, platform, fresh, patience: PATIENCE }
}

pub fn submit(tenant: TenantName, name: &str, program: BlobHash) -> Command {
    let (name, platform) = (name.parse().unwrap(), PLATFORM.to_owned());
    Command::Submit { tenant, name, spec: Box::new(spec(program)), platform, fresh: false }
}

fn end_job(job: JobId) -> Command {
    let (reason, report) = ("done".to_owned(), JobReport::default());
    Command::EndJob {
        job,
        revision: None,
        state: JobState::Succeeded,
        reason,
        report,
        containers: Vec::new(),
    }
}
