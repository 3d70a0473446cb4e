//! This manager's copy of the state, with the leader's decisions when it leads, under one lock.
//! Tasks wait on topics, and whoever changes something wakes them.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use openraft::type_config::alias::{LogIdOf, StoredMembershipOf};
use parking_lot::{Mutex, MutexGuard};
use squall_protocol::{Address, Refusal};
use tokio::sync::watch;

use crate::leader::{Leader, Now, Topic};
use crate::raft::Types;
use crate::state::{BlobId, Change, Outcome, Proposal, State};

pub fn now() -> Now {
    let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    Now { instant: Instant::now(), unix: since_1970.as_millis() as u64 }
}

#[derive(Default)]
pub struct Replica {
    core: Mutex<Core>,
    topics: Mutex<HashMap<Topic, watch::Sender<()>>>,
}

#[derive(Default)]
pub struct Core {
    pub state: State,
    pub applied: Option<LogIdOf<Types>>,
    pub membership: StoredMembershipOf<Types>,
    pub leader: Option<Leader>,
    /// Blobs whose files may not match the state. `None` stands for all of them.
    pub unsettled_blobs: Option<BTreeSet<BlobId>>,
}

impl Core {
    pub fn managers(&self) -> Vec<Address> {
        let voters = self.membership.voter_ids();
        voters.filter_map(|id| Some(self.membership.get_node(&id)?.addr.clone())).collect()
    }

    fn unsettle_blob(&mut self, blob: BlobId) {
        if let Some(blobs) = &mut self.unsettled_blobs {
            blobs.insert(blob);
        }
    }

    /// The leader, and the state to show it.
    pub fn leading(&mut self) -> Result<(&mut Leader, &State), Refusal> {
        let leader = self.leader.as_mut().ok_or(Refusal::NotLeader { leader: None })?;
        Ok((leader, &self.state))
    }
}

impl Replica {
    pub fn read(&self) -> MutexGuard<'_, Core> {
        self.core.lock()
    }

    /// Runs `change`, then wakes whoever the leader says.
    pub fn update<T>(&self, change: impl FnOnce(&mut Core) -> T) -> T {
        let mut core = self.core.lock();
        let result = change(&mut core);
        let wakes = core.leader.as_mut().map(Leader::take_wakes);
        drop(core);
        self.wake(wakes.into_iter().flatten());
        result
    }

    pub fn lead<T>(
        &self,
        act: impl FnOnce(&mut Leader, &State, Now) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        self.update(|core| core.leading().and_then(|(leader, state)| act(leader, state, now())))
    }

    pub fn apply(&self, log_id: LogIdOf<Types>, proposal: Proposal) -> Outcome {
        let mut wakes = Vec::new();
        let outcome = self.update(|core| {
            let (outcome, changes) = core.state.apply(proposal);
            core.applied = Some(log_id);
            let now = now();
            for change in changes {
                match change {
                    Change::Blob(blob) => {
                        core.unsettle_blob(blob);
                        wakes.push(Topic::Blobs);
                    }
                    Change::Revoked(credential) => wakes.push(Topic::Credential(credential)),
                    _ => {}
                }
                if let Some(leader) = &mut core.leader {
                    leader.handle_change(&core.state, change, now);
                }
            }
            outcome
        });
        self.wake(wakes);
        outcome
    }

    pub fn unsettle_blob(&self, blob: BlobId) {
        self.update(|core| core.unsettle_blob(blob));
        self.wake([Topic::Blobs]);
    }

    /// Subscribe first, then look, so that no change is missed.
    pub fn subscribe(self: &Arc<Self>, topic: Topic) -> Subscription {
        let receiver = self.topics.lock().entry(topic).or_default().subscribe();
        Subscription { replica: self.clone(), topic, receiver }
    }

    pub fn wake(&self, topics: impl IntoIterator<Item = Topic>) {
        let senders = self.topics.lock();
        for sender in topics.into_iter().filter_map(|topic| senders.get(&topic)) {
            sender.send_replace(());
        }
    }

    pub fn wake_all(&self) {
        self.topics.lock().values().for_each(|sender| sender.send_replace(()));
    }
}

pub struct Subscription {
    replica: Arc<Replica>,
    topic: Topic,
    receiver: watch::Receiver<()>,
}

impl Subscription {
    /// Returns at once if the topic has been woken since the last call. Cancel-safe.
    pub async fn woken(&mut self) {
        self.receiver.changed().await.expect("a topic outlives its subscriptions");
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut topics = self.replica.topics.lock();
        // Leaves the topic while the lock is held, so that the count below is exact.
        self.receiver = watch::channel(()).1;
        if topics[&self.topic].receiver_count() == 0 {
            topics.remove(&self.topic);
        }
    }
}
