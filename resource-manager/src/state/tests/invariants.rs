//! Random commands, most of them senseless, against a recount of everything that the state tallies.

use std::collections::BTreeSet;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::IteratorRandom;
use rand::{RngExt, SeedableRng};
use squall_protocol::access::{Hidden, TokenRole};
use squall_protocol::master::Record;
use squall_protocol::tenant::QuotaChange;
use squall_protocol::{CredentialId, GrantId, NodeId, RequestId, TokenId};

use super::*;
use crate::format::{decode, encode};
use crate::scheduler::{Placed, Seat};
use crate::state::{Change, Ending, Verdict, hashes};

const TENANTS: [&str; 5] = ["default", "a", "a/b", "a/c", "ab"];

/// One that exists, or now and then one that does not.
fn some<K: Copy + Default, V>(rng: &mut StdRng, map: &BTreeMap<K, V>) -> K {
    map.keys().copied().choose(rng).filter(|_| rng.random_bool(0.95)).unwrap_or_default()
}

fn random_command(rng: &mut StdRng, state: &State) -> Command {
    let tenant: TenantName = TENANTS[rng.random_range(0..TENANTS.len())].parse().unwrap();
    let (job, hash) = (some(rng, &state.jobs), BlobHash([rng.random_range(0..4); 32]));
    let blob = BlobId(state.last.blob.saturating_sub(rng.random_range(0..2)));
    let node_id = NodeId(rng.random_range(0..4));
    let (name, patience) = (format!("j{}", rng.random_range(0..4)), Duration::ZERO);
    match rng.random_range(0..54) {
        40..43 => {
            let mut spec = JobSpec { singleton: rng.random(), ..spec(hash) };
            spec.smallest_unit.each = WORKER * rng.random_range(1..3);
            update(tenant, &name, spec, rng.random())
        }
        43 => Command::Rollback { job, patience },
        44..48 => {
            let underway = state.jobs.get(&job).and_then(|job| job.underway.as_ref());
            let (revision, no) = (underway.map_or(0, |it| it.revision), String::new);
            let verdicts = [
                Verdict::Switch,
                Verdict::Switch,
                Verdict::Keep,
                Verdict::Decline(no()),
                Verdict::RollBack(no()),
            ];
            Command::Advance { job, revision, verdict: verdicts.into_iter().choose(rng).unwrap() }
        }
        48 => Command::ForgetLingering(state.lingering.keys().copied().collect()),
        49 => {
            let owner = state.blobs.get(&blob).map(|blob| &blob.tenant);
            let jobs = state.jobs.iter().filter(|(_, job)| Some(&job.tenant) == owner);
            Command::StoreState {
                job: jobs.map(|(id, _)| *id).choose(rng).unwrap_or_default(),
                blob,
            }
        }
        50..53 => {
            let (attempt, saved) = state
                .jobs
                .get(&job)
                .map(|job| (job.attempt, job.saved.clone()))
                .unwrap_or_default();
            let blobs = saved.blobs.into_iter().filter(|_| rng.random()).collect();
            let record = Record { checkpoint: rng.random_range(0..9), blobs, ..saved.record };
            Command::WriteRecord { job, attempt, record }
        }
        53 => Command::RemoveState { tenant, name: name.parse().unwrap() },
        0..3 => {
            let change = QuotaChange {
                max_millicores: Some(rng.random_range(0..12_000)),
                storage_bytes: Some(rng.random_range(0..2 << 20)),
                max_jobs: Some(rng.random_range(0..6)),
                ..QuotaChange::default()
            };
            Command::SetTenants { changes: vec![(tenant, change)], reset: rng.random() }
        }
        3 => Command::RemoveTenant(tenant),
        4..7 => Command::ReserveBlob { tenant, hash, bytes: rng.random_range(0..400 << 10) },
        7..10 => Command::StoreBlob(blob),
        10 => Command::AbandonBlob(blob),
        11..16 => submit(tenant, &name, hash),
        16..19 => {
            let mut spec = node(&format!("n{}", rng.random_range(0..3)), rng.random_range(2..8));
            spec.isolates = rng.random_bool(0.8);
            spec.platform.truncate(if rng.random_bool(0.1) { 3 } else { 99 });
            Command::RegisterNode { node: node_id, spec }
        }
        19 => Command::LoseNode(node_id),
        20..31 => {
            let first = state.last.grant + u64::from(rng.random_bool(0.95));
            let seat = |offset| Seat {
                grant: GrantId(first + offset),
                slot: rng.random_range(0..12),
                node: some(rng, &state.nodes),
            };
            let mut seats: Vec<_> = (0..3).map(seat).collect();
            seats.truncate(rng.random_range(1..=3));
            let master = rng.random_bool(0.2);
            let each = if master { Resources::MASTER } else { WORKER };
            Command::Place(vec![Placed { job, master, each, seats }])
        }
        31 => {
            let grant = some(rng, &state.grants);
            Command::EndGrants(vec![Ending { grant, reason: "why".to_owned(), observed: None }])
        }
        32 => end_job(job),
        33 => Command::Kill { job, wait: Duration::from_secs(1) },
        34 => Command::RestartMaster { job, attempt: rng.random_range(0..3), cause: "why".into() },
        35 => Command::CreateToken {
            name: None,
            role: if rng.random() { TokenRole::User(tenant) } else { TokenRole::Agent },
            uses: 2,
            ttl: Duration::from_secs(30 * 86_400),
            secret_hash: hash.0,
        },
        36 => {
            let token = TokenId(state.last.token);
            Command::Redeem { token, key_hash: hash.0, valid_until: rng.random_range(0..1 << 32) }
        }
        37 => Command::RevokeToken(TokenId(rng.random_range(2..6))),
        38 => Command::SetSecret { tenant, name: "s".parse().unwrap(), value: Hidden(vec![1]) },
        _ => Command::Sweep,
    }
}

fn check_tallies(state: &State) {
    let sum = |keep: &dyn Fn(&crate::state::Grant) -> bool| {
        let kept = state.grants.iter().filter(|(_, grant)| keep(grant));
        let ids: BTreeSet<_> = kept.clone().map(|(id, _)| *id).collect();
        (ids, kept.map(|(_, grant)| grant.resources).sum::<Resources>())
    };
    for (id, node) in &state.nodes {
        assert_eq!(sum(&|grant| grant.node == *id), (node.grants.clone(), node.used));
        assert!(node.used.fits_in(node.spec.capacity), "a node is over-committed");
        assert!(node.is_ready() || node.grants.is_empty());
        let jobs = node.grants.iter().map(|grant| &state.jobs[&state.grants[grant].job]);
        assert!(jobs.clone().all(|job| job.platform == node.spec.platform));
        let tenants: BTreeSet<_> = jobs.map(|job| &job.tenant).collect();
        assert!(node.spec.isolates || tenants.len() <= 1, "tenants share an open node");
        assert_eq!(state.node_names[&node.spec.name], *id);
    }
    assert_eq!(state.node_names.len(), state.nodes.len());
    for (id, job) in &state.jobs {
        let (grants, used) = sum(&|grant| grant.job == *id);
        assert_eq!((grants, used), (job.grants.values().copied().collect(), job.used));
        assert_eq!(state.tenants[&job.tenant].jobs[&job.name], *id);
        assert!(hashes(&job.spec.artifacts).all(|it| state.stored_blob(&job.tenant, it).is_some()));
    }
    for (name, tenant) in &state.tenants {
        assert!(name.parent().is_none_or(|parent| state.tenants.contains_key(&parent)));
        assert_eq!(tenant.used, sum(&|grant| name.contains(&state.jobs[&grant.job].tenant)).1);
        let blobs = state.blobs.values().filter(|blob| name.contains(&blob.tenant));
        let kept = state.tenants_within(Some(name)).flat_map(|(_, it)| it.kept.values());
        let charges = blobs.map(|blob| blob.charge()).chain(kept.map(|kept| kept.charge()));
        assert_eq!(tenant.storage_used_bytes, charges.sum::<u64>());
        let live = state.jobs.values().filter(|job| job.tenant == *name);
        assert_eq!(tenant.live_jobs as usize, live.count());
        assert!(tenant.jobs.values().all(|job| state.history(*job).is_some()));
    }
    for (id, blob) in &state.blobs {
        assert_eq!(state.tenants[&blob.tenant].blobs[&blob.hash], *id);
        let jobs = || state.jobs.values().filter(|job| job.tenant == blob.tenant);
        let programs = jobs().flat_map(|job| job.specs()).map(|spec| &spec.artifacts.program);
        let saved = jobs().flat_map(|job| job.set_aside.iter().chain([&job.saved]));
        let saved = saved.chain(state.tenants[&blob.tenant].kept.values());
        let uses = programs.chain(saved.flat_map(|saved| &saved.blobs));
        assert_eq!(blob.references as usize, uses.filter(|hash| **hash == blob.hash).count());
    }
    assert!(state.credentials.keys().all(|credential| state.author(*credential).is_ok()));
}

/// Quotas can be lowered below what is in use, but then use must not grow.
fn check_quotas(before: &State, after: &State) {
    for (name, tenant) in &after.tenants {
        let Some(earlier) = before.tenants.get(name) else { continue };
        assert!(tenant.used.fits_in(earlier.used) || tenant.used.fits_in(tenant.quota.max));
        let allowed = earlier.storage_used_bytes.max(tenant.quota.storage_bytes);
        assert!(tenant.storage_used_bytes <= allowed || after.jobs.len() < before.jobs.len());
        assert!(tenant.live_jobs <= earlier.live_jobs.max(tenant.quota.max_jobs));
    }
}

#[test]
fn no_sequence_of_commands_breaks_a_quota_a_tally_or_determinism() {
    let (mut granted, mut refused) = (0, 0);
    for seed in 0..60 {
        println!("seed {seed}");
        let mut rng = StdRng::seed_from_u64(seed);
        let (mut state, mut restored) = (State::default(), State::default());
        for step in 0..500 {
            let by = rng.random_bool(0.2).then(|| CredentialId(rng.random_range(2..5)));
            let (request, command) =
                (Some(RequestId(step.into())), random_command(&mut rng, &state));
            let proposal = Proposal { at: step * 3_600_000, request, by, command };
            let before = state.clone();
            let (outcome, changes) = state.apply(proposal.clone());
            check_tallies(&state);
            check_quotas(&before, &state);
            for change in &changes {
                if let Change::Granted(id) = change {
                    assert!(id.0 > before.last.grant, "a grant's id was used again");
                    granted += 1;
                }
                refused += u32::from(matches!(change, Change::NotGranted(_)));
            }
            match outcome {
                Ok(_) => assert_eq!(state.apply(proposal.clone()), (outcome, vec![]), "a retry"),
                Err(_) => assert!(state == before && changes.is_empty(), "a refusal left a mark"),
            }
            restored.apply(decode(&encode(&proposal)).unwrap()).0.ok();
            if step % 100 == 0 {
                restored = decode(&encode(&restored)).unwrap();
            }
        }
        assert_eq!(state, restored, "a replica that went through snapshots differs");
    }
    assert!(granted > 500 && refused > 500, "{granted} granted and {refused} refused prove little");
}
