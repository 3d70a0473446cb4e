//! Hands a call from the master to a task of the spout that serves its function.

use std::sync::Arc;
use std::time::Instant;

use rand::seq::IteratorRandom;
use squall_protocol::drpc::{CallFailure, Drpc, LONGEST_DEADLINE};
use squall_protocol::master::{Invoke, MasterCall};
use squall_transport::{Incoming, Result};

use crate::switchboard::Switchboard;

pub async fn answer(incoming: Incoming, board: Option<Arc<Switchboard>>) -> Result<()> {
    let (request, mut sender, _) = incoming.request().await?;
    let MasterCall::Invoke(Invoke(Drpc { function, args, within, .. })) = request.call else {
        return Ok(());
    };
    let station = board.as_ref().and_then(|it| it.serving(&function).choose(&mut rand::rng()));
    let deadline = Instant::now() + within.min(LONGEST_DEADLINE);
    let reply = station.and_then(|station| station.context.put_call(args, deadline));
    let outcome = async { reply?.await.unwrap_or(Some(Err(CallFailure::Interrupted))) };
    sender.take_up::<Invoke>(outcome).await
}
