use squall_protocol::access::TokenRole;
use squall_protocol::{GrantId, NodeId, RequestId, TokenId};

use super::*;
use crate::format::encoded_len;
use crate::scheduler::{Placed, Seat};
use crate::state::{Ending, FIRST_ADMIN};

const NODE: NodeId = NodeId(1);
const DAY: u64 = 86_400_000;

/// Returns the grants.
fn place(state: &mut State, job: JobId, count: u32) -> Vec<GrantId> {
    let first = state.last.grant + 1;
    let seat = |slot| Seat { grant: GrantId(first + u64::from(slot)), slot, node: NODE };
    let seats: Vec<_> = (0..count).map(seat).collect();
    let grants = seats.iter().map(|seat| seat.grant).collect();
    apply(state, Command::Place(vec![Placed { job, master: false, each: WORKER, seats }]));
    assert_eq!(state.jobs[&job].grants.len(), count as usize);
    grants
}

/// Ids grow by a byte now and then, and nothing else may.
fn assert_flat(before: usize, after: usize) {
    assert!(after <= before + before / 20, "the snapshot grew from {before} to {after} bytes");
}

#[test]
fn ended_jobs_requests_and_audit_entries_leave_the_state_flat() {
    let mut state = state_with_program();
    apply(&mut state, Command::RegisterNode { node: NODE, spec: node("n", 100) });
    let mut run_jobs = |numbers: std::ops::Range<u128>| {
        for number in numbers {
            let command = submit(TenantName::default(), &format!("job-{number:06}"), PROGRAM);
            let (request, by) = (Some(RequestId(u128::MAX - number)), Some(FIRST_ADMIN));
            let job = JobId(state.apply(Proposal { at: 0, request, by, command }).0.unwrap());
            place(&mut state, job, 2);
            apply(&mut state, end_job(job));
        }
        encoded_len(&state)
    };
    assert_flat(run_jobs(0..22_000), run_jobs(22_000..33_000));
}

#[test]
fn ended_containers_leave_the_state_flat() {
    let mut state = state_with_program();
    apply(&mut state, Command::RegisterNode { node: NODE, spec: node("n", 1000) });
    let job = JobId(apply(&mut state, submit(TenantName::default(), "churn", PROGRAM)));
    let mut churn = |thousands| {
        for _ in 0..thousands {
            let ending = |grant| Ending { grant, reason: "done".to_owned(), observed: None };
            let endings = place(&mut state, job, 1000).into_iter().map(ending).collect();
            apply(&mut state, Command::EndGrants(endings));
        }
        encoded_len(&state)
    };
    assert_flat(churn(20), churn(100));
}

#[test]
fn a_sweep_forgets_only_what_has_lapsed() {
    let mut state = state_with_program();
    let unused =
        Command::ReserveBlob { tenant: Default::default(), hash: BlobHash([1; 32]), bytes: 1 };
    let unused = BlobId(apply(&mut state, unused));
    apply(&mut state, Command::StoreBlob(unused));
    apply(&mut state, submit(TenantName::default(), "keeps-its-program", PROGRAM));
    for (id, name) in [(1, "lost"), (2, "ready")] {
        apply(&mut state, Command::RegisterNode { node: NodeId(id), spec: node(name, 1) });
    }
    apply(&mut state, Command::LoseNode(NodeId(1)));
    let ttl = std::time::Duration::from_secs(60);
    let create = Command::CreateToken {
        name: None,
        role: TokenRole::Admin,
        uses: 1,
        ttl,
        secret_hash: [0; 32],
    };
    let token = TokenId(apply(&mut state, create));
    apply(&mut state, Command::Redeem { token, key_hash: [1; 32], valid_until: 90 * DAY });
    let mut counts_after = |days| {
        state.apply(proposal(days * DAY, Command::Sweep)).0.unwrap();
        [state.blobs.len(), state.nodes.len(), state.tokens.len(), state.credentials.len()]
    };
    assert_eq!(counts_after(6), [2, 2, 2, 3]);
    assert_eq!(counts_after(8), [1, 1, 2, 3], "a token stays revocable while its logins work");
    assert_eq!(counts_after(91), [1, 1, 1, 2]);
}
