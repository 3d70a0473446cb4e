//! Changing live jobs, and following the drain of a node.

use std::pin::pin;

use squall_protocol::job::JobSpec;
use squall_protocol::manager::{Rebalance, Rescale, Revised, Rollback, Submit, Update, WatchNode};
use squall_protocol::{JobId, Refusal};
use squall_transport::Result;

use super::Exchange;
use super::pace::Pace;
use crate::leader::Topic;
use crate::state::{Command, Job};

impl Exchange<'_> {
    pub(super) async fn update(&mut self, Update { submit, patience }: Update) -> Result<()> {
        let Submit { job, spec, platform, fresh } = submit;
        let (tenant, name) = (self.caller.tenant(job.tenant), job.name);
        let replica = &self.server.replica;
        replica.lead(|leader, state, _| match state.live_job_named(&tenant, &name) {
            Some((id, job)) => leader.check_change(id, job, &job.updated(spec.clone())),
            None => leader.check_fit(&tenant, &name, &spec),
        })?;
        self.server.check_artifacts(&tenant, &spec).await?;
        let (owner, spec) = (tenant.clone(), Box::new(spec));
        let command =
            Command::Update { tenant: owner, name: name.clone(), spec, platform, fresh, patience };
        let revision = self.commit(command).await? as u32;
        let job = replica.read().state.job_named(&tenant, &name)?;
        self.sender.reply::<Update>(&Revised { job, revision }).await
    }

    pub(super) async fn rebalance(&mut self, call: Rebalance) -> Result<()> {
        let Rebalance { job, layout, reset, patience } = call;
        let job = self.find_job(job).await?;
        self.check_change(job, |job| Some(job.rebalanced(layout.clone(), reset)))?;
        let revision =
            self.commit(Command::Rebalance { job, layout, reset, patience }).await? as u32;
        self.sender.reply::<Rebalance>(&Revised { job, revision }).await
    }

    pub(super) async fn rescale(&mut self, Rescale { attempt, layout }: Rescale) -> Result<()> {
        let job = self.caller.job();
        self.check_change(job, |job| Some(job.rebalanced(layout.clone(), false)))?;
        self.write::<Rescale>(Command::Rescale { job, attempt, layout }).await
    }

    pub(super) async fn roll_back(&mut self, Rollback { job, patience }: Rollback) -> Result<()> {
        let job = self.find_job(job).await?;
        self.check_change(job, |job| job.previous.clone().filter(|_| job.is_open_to_change()))?;
        let revision = self.commit(Command::Rollback { job, patience }).await? as u32;
        self.sender.reply::<Rollback>(&Revised { job, revision }).await
    }

    fn check_change(
        &self,
        id: JobId,
        spec: impl FnOnce(&Job) -> Option<JobSpec>,
    ) -> Result<(), Refusal> {
        self.server.replica.lead(|leader, state, _| {
            let job = state.job_to_change(id)?;
            spec(job).map_or(Ok(()), |spec| leader.check_change(id, job, &spec))
        })
    }

    pub(super) async fn watch_node(&mut self, WatchNode { node: name }: WatchNode) -> Result<()> {
        self.server.confirm_leadership().await?;
        let replica = &self.server.replica;
        let id = replica.read().state.node_named(&name)?;
        let mut changes = replica.subscribe(Topic::Node(id));
        let mut abandoned = pin!(self.sender.abandoned());
        let (mut pace, mut sent) = (Pace::new(), None);
        loop {
            let info = pace.work(|| replica.read().state.nodes.get(&id).map(|node| node.info()));
            let info =
                info.ok_or_else(|| Refusal::NotFound(format!("node {name} has been removed")))?;
            if sent.as_ref() != Some(&info) {
                self.sender.reply::<WatchNode>(&info).await?;
                sent = Some(info);
            }
            tokio::select! {
                () = changes.woken() => pace.rest().await,
                () = &mut abandoned => return Ok(()),
            }
        }
    }
}
