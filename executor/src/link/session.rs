//! A link's traffic over one connection: a stream each way for tuples, and one for acks.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use bytemuck::Zeroable;
use bytes::{Buf, Bytes};
use squall_topology::engine::Credit;
use squall_topology::plan::ChannelId;
use squall_transport::{Connection, SendStream};

use super::Link;
use super::frame::{Header, Reader};
use crate::acking::Verdicts;
use crate::channel::Receipt;
use crate::inbox::{Content, Envelope};
use crate::switchboard::Switchboard;
use crate::task::Station;

/// Room in a frame for a batch's other tuples, and for the lineage of one with many anchors.
const FRAME_SLACK_BYTES: usize = 256 << 20;
const CHUNKS_A_READ: usize = 16;

/// Runs until the connection fails.
pub async fn carry(connection: &Connection, link: &Arc<Link>, board: &Switchboard) -> Result<!> {
    let quic = connection.quic();
    let (bulk, urgent) = (quic.open_uni().await?, quic.open_uni().await?);
    urgent.set_priority(1)?;
    // Readers always drain: credits, and not QUIC's windows, are what holds a sender back.
    let read = || async {
        let limit = board.plan.settings.max_tuple_bytes + FRAME_SLACK_BYTES;
        let (mut stream, mut frames) = (quic.accept_uni().await?, Reader::new(limit));
        let mut chunks = [const { Bytes::new() }; CHUNKS_A_READ];
        while let Some(count) = stream.read_chunks(&mut chunks).await? {
            chunks[..count].iter_mut().for_each(|chunk| frames.push(std::mem::take(chunk)));
            while let Some((header, mut payload)) = frames.next_frame()? {
                receive(header, &mut payload, link, board)?;
                ensure!(!payload.has_remaining(), "a frame with bytes left over");
            }
        }
        bail!("it ended its stream")
    };
    tokio::select! {
        biased;
        ended = write_urgent(urgent, link) => ended,
        ended = write_bulk(bulk, link) => ended,
        ended = read() => ended,
        ended = read() => ended,
    }
}

async fn write_bulk(mut stream: SendStream, link: &Link) -> Result<!> {
    let mut frames = Vec::new();
    loop {
        std::mem::swap(&mut frames, &mut link.bulk.queue.lock());
        stream.write_all_chunks(&mut frames).await?;
        frames.clear();
        link.bulk.filled.notified().await;
    }
}

async fn write_urgent(mut stream: SendStream, link: &Link) -> Result<!> {
    let mut frames = Vec::new();
    loop {
        std::mem::swap(&mut frames, &mut link.urgent.queue.lock());
        stream.write_all(&frames).await?;
        frames.clear();
        link.urgent.filled.notified().await;
    }
}

fn receive(
    header: Header,
    mut payload: impl Buf,
    link: &Arc<Link>,
    board: &Switchboard,
) -> Result<()> {
    let (channel, content) = match header {
        Header::Tuples(channel) => {
            let mut batch = link.spares.take();
            batch.decode(payload, receiver(channel, board)?.1)?;
            (channel, Content::Tuples(batch, Receipt::Remote(Arc::clone(link))))
        }
        Header::Marker(channel, marker) => (channel, Content::Marker(marker)),
        Header::Verdicts { spout, from, notices } => {
            let known = board.station(spout).is_some() && board.plan.tasks().contains(&from);
            let is_whole = payload.remaining().is_multiple_of(size_of::<Credit>());
            ensure!(is_whole && known, "malformed verdicts");
            let mut credits = vec![Credit::zeroed(); payload.remaining() / size_of::<Credit>()];
            payload.copy_to_slice(bytemuck::cast_slice_mut(&mut credits));
            board.tell(spout, Verdicts { from, notices, credits });
            return Ok(());
        }
        Header::Credit { channel, bytes } => {
            link.gates.lock().get(&channel).inspect(|gate| gate.release(bytes));
            return Ok(());
        }
    };
    let (station, _) = receiver(channel, board)?;
    if !station.activity().is_over() {
        station.inbox.put(|mail| Envelope { channel, content }.join(&mut mail.envelopes));
    }
    Ok(())
}

/// The task at the end of a channel, and the width of its tuples.
fn receiver(channel: ChannelId, board: &Switchboard) -> Result<(&Station, usize)> {
    let station = board.station(channel.to).context("a frame for a task that is not here")?;
    let input = station.context.component().inputs.get(channel.input);
    match input.map(|input| board.plan.source(input)) {
        Some((source, stream)) if source.tasks.contains(&channel.from) => {
            Ok((station, stream.fields.len()))
        }
        _ => bail!("a frame for a channel that does not exist"),
    }
}
