//! Answers the calls that the manager makes of a master.

use squall_protocol::master::MasterCall;
use squall_transport::{Connection, Incoming, Result};
use tokio::task::JoinSet;

use super::functions::Functions;
use super::taps::Taps;

#[derive(Clone)]
pub struct Desk {
    pub taps: Taps,
    pub functions: Functions,
}

impl Desk {
    /// Returns when the connection ends.
    pub async fn serve(&self, connection: &Connection) {
        let mut calls = JoinSet::new();
        while let Ok(incoming) = connection.accept().await {
            while calls.try_join_next().is_some() {}
            calls.spawn(self.clone().answer(incoming));
        }
    }

    async fn answer(self, incoming: Incoming) -> Result<()> {
        let (request, sender, _receiver) = incoming.request().await?;
        match request.call {
            MasterCall::Sample(call) => self.taps.answer(call, sender).await,
            MasterCall::Invoke(call) => self.functions.answer(call, sender).await,
        }
    }
}
