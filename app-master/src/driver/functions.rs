//! Passes calls of the job's functions to the workers that serve them, in turn.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use squall_protocol::drpc::CallFailure;
use squall_protocol::master::Invoke;
use squall_transport::{Connection, Result, Sender};

#[derive(Clone, Default)]
pub struct Functions(Arc<Mutex<Routes>>);

#[derive(Default)]
struct Routes {
    /// By the number of the link.
    workers: BTreeMap<u64, (Connection, Vec<String>)>,
    turn: usize,
}

/// A worker's place among those that calls can go to, until dropped.
pub struct Listing {
    functions: Functions,
    link: u64,
}

impl Listing {
    pub fn set(&self, served: &[String]) {
        let mut routes = self.functions.0.lock();
        routes.workers.entry(self.link).and_modify(|(_, listed)| served.clone_into(listed));
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        // Calls that are under way would otherwise wait for a dead worker.
        if let Some((connection, _)) = self.functions.0.lock().workers.remove(&self.link) {
            connection.close("the master has let go of this link");
        }
    }
}

impl Functions {
    pub fn list(&self, link: u64, connection: &Connection) -> Listing {
        self.0.lock().workers.insert(link, (connection.clone(), Vec::new()));
        Listing { functions: self.clone(), link }
    }

    pub async fn answer(&self, call: Invoke, mut sender: Sender) -> Result<()> {
        let relayed = async {
            let reply = self.pick(&call.0.function)?.offer(call).await?;
            Some(reply.unwrap_or(Err(CallFailure::Interrupted)))
        };
        sender.take_up::<Invoke>(relayed).await
    }

    fn pick(&self, function: &String) -> Option<Connection> {
        let Routes { workers, turn } = &mut *self.0.lock();
        let mut serving = workers.values().filter(|(_, served)| served.contains(function));
        *turn = turn.wrapping_add(1);
        let place = turn.checked_rem(serving.clone().count())?;
        serving.nth(place).map(|(connection, _)| connection.clone())
    }
}
