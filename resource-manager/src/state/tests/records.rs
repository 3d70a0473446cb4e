//! A job's stored state, from its upload until its removal.

use squall_protocol::master::Record;
use squall_protocol::{GrantId, NodeId, Refusal};

use super::*;
use crate::scheduler::{Placed, Seat};
use crate::state::{Outcome, Verdict};

/// One node, and the job `j` with its master.
struct Bench(State);

impl Bench {
    fn new() -> Self {
        let mut bench = Self(state_with_program());
        apply(&mut bench.0, Command::RegisterNode { node: NodeId(1), spec: node("n", 9) });
        bench.start(submit(TenantName::default(), "j", PROGRAM));
        bench
    }

    fn job(&self) -> JobId {
        JobId(self.0.last.job)
    }

    fn start(&mut self, submission: Command) {
        let job = JobId(apply(&mut self.0, submission));
        let seats = vec![Seat { grant: GrantId(job.0), slot: 0, node: NodeId(1) }];
        let master = Placed { job, master: true, each: Resources::MASTER, seats };
        apply(&mut self.0, Command::Place(vec![master]));
    }

    fn end(&mut self) {
        let job = self.job();
        apply(&mut self.0, end_job(job));
    }

    fn upload(&mut self, byte: u8) {
        let (job, tenant, hash) = (self.job(), TenantName::default(), BlobHash([byte; 32]));
        let blob = BlobId(apply(&mut self.0, Command::ReserveBlob { tenant, hash, bytes: 1 }));
        apply(&mut self.0, Command::StoreState { job, blob });
    }

    fn write(&mut self, checkpoint: u64, blobs: &[u8]) -> Outcome {
        let (job, blobs) = (self.job(), blobs.iter().map(|byte| BlobHash([*byte; 32])).collect());
        let record = Record { checkpoint, blobs, ..self.record() };
        let attempt = self.0.jobs[&job].attempt;
        self.0.apply(proposal(0, Command::WriteRecord { job, attempt, record })).0
    }

    fn record(&self) -> Record {
        self.0.jobs[&self.job()].saved.record.clone()
    }

    fn stored(&self) -> Vec<u8> {
        self.0.blobs.values().filter(|it| it.hash != PROGRAM).map(|it| it.hash.0[0]).collect()
    }

    fn remove(&mut self) -> Outcome {
        let (tenant, name) = (TenantName::default(), "j".parse().unwrap());
        self.0.apply(proposal(0, Command::RemoveState { tenant, name })).0
    }
}

#[test]
fn a_blob_stays_until_a_higher_checkpoint_leaves_it_out() {
    let mut bench = Bench::new();
    bench.upload(1);
    bench.write(1, &[1]).unwrap();
    bench.upload(2);
    bench.upload(3);
    bench.write(1, &[1]).unwrap();
    assert_eq!(bench.stored(), [1, 2, 3]);
    assert!(matches!(bench.write(2, &[2, 4]), Err(Refusal::NotFound(_))));
    bench.write(2, &[2]).unwrap();
    assert_eq!(bench.stored(), [2]);
}

#[test]
fn the_next_job_of_a_name_starts_from_its_state_until_that_is_removed() {
    let mut bench = Bench::new();
    bench.upload(1);
    bench.write(5, &[1]).unwrap();
    bench.upload(2);
    assert!(matches!(bench.remove(), Err(Refusal::Conflict(_))));
    bench.end();
    assert_eq!(bench.stored(), [1]);
    bench.start(submit(TenantName::default(), "j", PROGRAM));
    assert_eq!(bench.record().checkpoint, 5);
    bench.end();
    bench.remove().unwrap();
    assert!(bench.stored().is_empty() && bench.0.list_state(None).is_empty());
}

#[test]
fn a_fresh_update_drops_the_state_only_once_it_has_passed_its_trial() {
    let mut bench = Bench::new();
    bench.upload(1);
    bench.write(5, &[1]).unwrap();
    let job = bench.job();
    for (verdict, checkpoint, stored) in
        [(Verdict::RollBack(String::new()), 5, 1), (Verdict::Keep, 1, 2)]
    {
        let revision =
            apply(&mut bench.0, update(TenantName::default(), "j", spec(PROGRAM), true)) as u32;
        apply(&mut bench.0, Command::Advance { job, revision, verdict: Verdict::Switch });
        assert_eq!(bench.record(), Record::default());
        bench.upload(2);
        bench.write(1, &[2]).unwrap();
        apply(&mut bench.0, Command::Advance { job, revision, verdict });
        assert_eq!((bench.record().checkpoint, bench.stored()), (checkpoint, vec![stored]));
    }
}

#[test]
fn what_a_job_left_when_it_succeeded_is_not_resumed_from_once_that_job_is_forgotten() {
    let mut bench = Bench::new();
    bench.write(5, &[]).unwrap();
    let first = bench.job();
    bench.end();
    while bench.0.ended_jobs.contains_key(&first) {
        apply(&mut bench.0, submit(TenantName::default(), "other", PROGRAM));
        bench.end();
    }
    bench.start(submit(TenantName::default(), "j", PROGRAM));
    assert_eq!((bench.record().checkpoint, bench.0.jobs[&bench.job()].resumes_from), (5, None));
    bench.write(6, &[]).unwrap();
}
