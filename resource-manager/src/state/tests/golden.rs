//! The files in `golden/` are what format 1 looks like on disk. If a change here fails them,
//! raise the format's version, and keep reading the old one. `SQUALL_WRITE_GOLDEN=1` writes them.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::path::Path;
use std::time::Duration;

use openraft::type_config::alias::{EntryOf, LogIdOf, SnapshotMetaOf};
use openraft::{BasicNode, Entry, EntryPayload, LogId, Membership, StoredMembership, Vote};
use serde::Serialize;
use serde::de::DeserializeOwned;
use squall_protocol::access::{Hidden, TokenRole};
use squall_protocol::container::{ContainerRole, ContainerState, Exit, ExitKind};
use squall_protocol::job::{ComponentStats, ErrorReport, Layout};
use squall_protocol::master::Record;
use squall_protocol::tenant::QuotaChange;
use squall_protocol::{CredentialId, GrantId, ManagerId, NodeId, RequestId, TokenId};

use super::*;
use crate::format::{decode, encode};
use crate::raft::Types;
use crate::scheduler::{Placed, Seat};
use crate::state::{Ending, FIRST_ADMIN, Observed, Verdict};

/// With `SQUALL_WRITE_GOLDEN` set, the file becomes `current` first.
pub fn golden(name: &str, current: &[u8]) -> Vec<u8> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("golden").join(name);
    if std::env::var_os("SQUALL_WRITE_GOLDEN").is_some() {
        std::fs::write(&path, current).unwrap();
    }
    std::fs::read(path).unwrap()
}

fn assert_golden<T: Serialize + DeserializeOwned + PartialEq + Debug>(name: &str, value: &T) {
    let golden = golden(name, &encode(value));
    assert_eq!(decode::<T>(&golden).unwrap(), *value);
    assert_eq!(encode(value), golden);
}

/// Every kind of command, in an order in which each succeeds and most leave a trace.
fn commands() -> Vec<Command> {
    let (tenant, name) = (|| "a/b".parse::<TenantName>().unwrap(), || "pg".parse().unwrap());
    let (job, ended, node_id, wait) = (JobId(1), JobId(2), NodeId(1), Duration::from_secs(30));
    let quota = QuotaChange { max_millicores: Some(8000), ..QuotaChange::default() };
    let place = |job, master, grant| {
        let seats = vec![Seat { grant: GrantId(grant), slot: 0, node: node_id }];
        Placed { job, master, each: if master { Resources::MASTER } else { WORKER }, seats }
    };
    let exit = Exit { kind: ExitKind::Signal(11), reason: "crashed".to_owned() };
    let state = ContainerState::Running { pid: 42, address: Some("host:7700".to_owned()) };
    let observed =
        Observed { role: ContainerRole::Worker, restarts: 1, state, restarted_for: "why".into() };
    let stats =
        ComponentStats { tasks: 1, metrics: [("m".into(), 0.5)].into(), ..Default::default() };
    let error = ErrorReport {
        component: "c".to_owned(),
        cause: "bad".to_owned(),
        count: 2,
        last_seen: 3,
        sample: Some("{}".to_owned()),
        backtrace: None,
    };
    let components = [("c".to_owned(), stats)].into();
    let report = JobReport {
        ready: true,
        note: "n".to_owned(),
        components,
        errors: vec![error],
        ..JobReport::default()
    };
    let layout = Layout { workers: Some(2), parallelism: [("c".to_owned(), 3)].into() };
    let role = TokenRole::User(tenant());
    vec![
        Command::SetTenants {
            changes: vec![(tenant(), quota), ("gone".parse().unwrap(), QuotaChange::default())],
            reset: false,
        },
        Command::RemoveTenant("gone".parse().unwrap()),
        Command::CreateToken { name: Some(name()), role, uses: 2, ttl: wait, secret_hash: [1; 32] },
        Command::Redeem { token: TokenId(2), key_hash: [2; 32], valid_until: 99 },
        Command::Renew { credential: CredentialId(3), valid_until: 999 },
        Command::RevokeToken(TokenId(2)),
        Command::SetSecret { tenant: tenant(), name: name(), value: Hidden(vec![1]) },
        Command::RemoveSecret { tenant: tenant(), name: name() },
        Command::SetSecret { tenant: tenant(), name: name(), value: Hidden(vec![2]) },
        Command::ReserveBlob { tenant: tenant(), hash: PROGRAM, bytes: 9 },
        Command::StoreBlob(BlobId(1)),
        Command::AbandonBlob(BlobId(1)),
        submit(tenant(), "live", PROGRAM),
        submit(tenant(), "ended", PROGRAM),
        Command::RegisterNode { node: node_id, spec: node("n", 4) },
        Command::RegisterNode { node: NodeId(2), spec: node("lost", 4) },
        Command::LoseNode(NodeId(2)),
        Command::Place(vec![place(job, true, 1), place(job, false, 2), place(ended, false, 3)]),
        Command::SetReady { job, ready: true },
        Command::SetActive { job, active: false },
        Command::WriteRecord {
            job,
            attempt: 1,
            record: Record { version: 0, bytes: vec![5], ..Record::default() },
        },
        Command::RestartMaster { job, attempt: 1, cause: "crashed".to_owned() },
        Command::EndGrants(vec![Ending {
            grant: GrantId(2),
            reason: "released".to_owned(),
            observed: Some(observed.clone()),
        }]),
        Command::NoteExit { job, grant: GrantId(2), exit },
        Command::StoreState { job, blob: BlobId(1) },
        update(tenant(), "live", JobSpec { singleton: true, ..spec(PROGRAM) }, false),
        Command::Advance { job, revision: 2, verdict: Verdict::Switch },
        Command::Rollback { job, patience: wait },
        Command::Rebalance { job, layout, reset: false, patience: wait },
        Command::ForgetLingering(vec![GrantId(2)]),
        Command::DrainNode { node: "n".parse().unwrap(), within: Some(wait) },
        Command::RegisterNode { node: NodeId(3), spec: node("removed", 4) },
        Command::LoseNode(NodeId(3)),
        Command::RemoveNode("removed".parse().unwrap()),
        Command::Kill { job, wait },
        Command::RemoveState { tenant: tenant(), name: "live".parse().unwrap() },
        Command::EndJob {
            job: ended,
            revision: Some(1),
            state: JobState::Failed,
            reason: "gave up".to_owned(),
            report,
            containers: vec![(GrantId(3), observed)],
        },
        Command::Sweep,
        Command::RemoveManager(ManagerId(1)),
        Command::NoteBackup,
    ]
}

fn log_id(index: u64) -> LogIdOf<Types> {
    LogId::new(openraft::impls::leader_id_adv::LeaderId { term: 2, node_id: 1 }, index)
}

fn membership() -> Membership<u64, BasicNode> {
    let nodes = BTreeMap::from([(1, BasicNode::new("host:7600"))]);
    Membership::new(vec![BTreeSet::from([1])], nodes).unwrap()
}

fn proposals() -> impl Iterator<Item = Proposal> {
    commands().into_iter().zip(0..).map(|(command, at)| Proposal {
        at,
        request: Some(RequestId(at.into())),
        by: Some(FIRST_ADMIN),
        command,
    })
}

#[test]
fn entries_and_votes_keep_their_format() {
    let own = [EntryPayload::Blank, EntryPayload::Membership(membership())];
    let payloads = own.into_iter().chain(proposals().map(EntryPayload::Normal));
    let entries: Vec<EntryOf<Types>> = payloads
        .zip(0..)
        .map(|(payload, index)| Entry { log_id: log_id(index), payload })
        .collect();
    assert_golden("entries-1", &entries);
    assert_golden::<openraft::type_config::alias::VoteOf<Types>>(
        "vote-1",
        &Vote::new_committed(2, 1),
    );
}

#[test]
fn snapshots_keep_their_format() {
    let mut state = State::default();
    for proposal in proposals() {
        state.apply(proposal).0.unwrap();
    }
    let last_membership = StoredMembership::new(Some(log_id(1)), membership());
    let meta = SnapshotMetaOf::<Types> { last_log_id: Some(log_id(28)), last_membership };
    assert_golden("snapshot-1", &(meta, state));
}

#[test]
fn a_managers_own_record_keeps_its_format() {
    let membership = crate::data_dir::Membership {
        id: ManagerId(2),
        credential: CredentialId(3),
        authority: vec![4],
        authority_key: Hidden(vec![5]),
        sponsors: vec!["host:7600".to_owned()],
        port: 7600,
        address: "self:7600".to_owned(),
    };
    assert_golden("membership-1", &membership);
    assert_golden("manager-key-1", &Hidden(vec![6; 8]));
}

#[test]
fn backups_keep_their_format() {
    let blob = b"a program";
    let hash = BlobHash(blake3::hash(blob).into());
    let contents = crate::backup::Contents {
        taken: 1,
        address: "host:7600".to_owned(),
        authority: vec![2],
        authority_key: Hidden(vec![3]),
        log_index: 4,
        state: state_with_program(),
        blobs: vec![crate::blobs::BlobRef { id: BlobId(1), hash, bytes: 9 }],
    };
    let mut bytes = [&contents.head(), &blob[..]].concat();
    bytes.extend(*blake3::hash(&bytes).as_bytes());
    assert_eq!(golden("backup-1", &bytes), bytes);

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let (read, mut rest) = crate::backup::open(file.path()).unwrap();
    let mut found = [0; 9];
    std::io::Read::read_exact(&mut rest, &mut found).unwrap();
    assert_eq!((read, &found), (contents, blob));
}
