//! A bolt's task, whose state is every number that it has been given.

use std::collections::VecDeque;

use squall_protocol::{BlobHash, JobId, Name, TenantName};
use squall_resource_manager::state::{BlobId, Command};
use squall_state::{Checkpoint, Part, Segment};
use squall_topology::TaskId;

use super::tasks::{BOLT, Traffic};
use crate::Surroundings;
use crate::call::Call;
use crate::checks::Judge;
use crate::message::{Input, Message};
use crate::net::Pid;
use crate::programs::Start;

pub struct Sum {
    task: TaskId,
    pid: Pid,
    job: JobId,
    name: Name,
    tenant: TenantName,
    pub inbox: VecDeque<Traffic>,
    seen: Vec<u64>,
    /// How much of that its last snapshot has, and where.
    saved: usize,
    blob: Option<BlobHash>,
    upload: Option<Call>,
    /// The last barrier, and its part in that checkpoint once that is stored.
    pub passed: u64,
    pub part: Option<Part>,
    /// What it staged at that barrier has yet to be written to the outside world.
    unapplied: bool,
    pub ended: bool,
}

impl Sum {
    pub fn new(task: TaskId, start: &Start, checkpoint: &Checkpoint, judge: &Judge) -> Self {
        let mut segments = checkpoint.components.get(BOLT).into_iter().flat_map(|it| &it.segments);
        let blob = segments.find(|segment| segment.groups.contains(&task)).map(|it| it.blob);
        let seen = blob.map(|blob| judge.contents(blob).to_vec()).unwrap_or_default();
        Self {
            task,
            pid: start.pid,
            job: start.grant.job,
            name: start.grant.job_name.clone(),
            tenant: start.grant.tenant.clone(),
            inbox: VecDeque::new(),
            saved: seen.len(),
            seen,
            blob,
            upload: None,
            passed: checkpoint.number,
            part: None,
            unapplied: checkpoint.number > 0,
            ended: false,
        }
    }

    /// Returns the numbers that it has taken.
    pub fn work(
        &mut self,
        committed: u64,
        keeps_state: bool,
        around: &mut Surroundings,
    ) -> Vec<u64> {
        let mut taken = Vec::new();
        if self.unapplied && self.passed <= committed {
            self.unapplied = false;
            if keeps_state {
                around.judge.apply(&self.name, self.task, self.passed, &self.seen[..self.saved]);
            }
        }
        while let Some(&traffic) = self.inbox.front().filter(|_| !self.ended) {
            match traffic {
                Traffic::Tuple(_, number) => {
                    self.seen.extend(keeps_state.then_some(number));
                    taken.push(number);
                }
                Traffic::Barrier(_, number) if number <= self.passed => {}
                Traffic::Barrier(..) | Traffic::End(_) if self.unapplied && keeps_state => break,
                Traffic::Barrier(_, number) => self.snapshot(number, around),
                Traffic::End(_) | Traffic::Ack(_) => self.ended = true,
            }
            self.inbox.pop_front();
        }
        taken
    }

    fn snapshot(&mut self, number: u64, around: &mut Surroundings) {
        (self.passed, self.part, self.unapplied) = (number, None, true);
        if std::mem::replace(&mut self.saved, self.seen.len()) == self.seen.len() {
            return self.complete_part();
        }
        self.blob = Some(around.judge.new_blob(self.seen.clone()));
        self.reserve(around);
    }

    fn reserve(&mut self, around: &mut Surroundings) {
        let (tenant, hash) = (self.tenant.clone(), self.blob.expect("it has a snapshot"));
        let reserve = Command::ReserveBlob { tenant, hash, bytes: 9 };
        self.upload = Some(Call::write(self.pid, reserve, around));
    }

    fn complete_part(&mut self) {
        let groups = self.task..self.task + 1;
        let segments =
            Vec::from_iter(self.blob.map(|blob| Segment { blob, checkpoint: 0, bytes: 9, groups }));
        self.part = Some(Part { component: BOLT.into(), segments, ..Part::default() });
    }

    /// Whether the input was the answer to its upload.
    pub fn hear_from_store(&mut self, input: &Input, around: &mut Surroundings) -> bool {
        let Some(answer) = self.upload.as_mut().and_then(|it| it.answer(input, around)) else {
            return false;
        };
        match (self.upload.take().map(|call| call.request), answer) {
            (Some(Message::Write(_, Command::ReserveBlob { .. })), Message::Written(id)) => {
                let store = Command::StoreState { job: self.job, blob: BlobId(id) };
                self.upload = Some(Call::write(self.pid, store, around));
            }
            (_, Message::Written(_)) => self.complete_part(),
            _ if around.judge.state.jobs.contains_key(&self.job) => self.reserve(around),
            _ => {}
        }
        true
    }
}
