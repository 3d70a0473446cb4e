//! Frames. An input's first byte picks what the stream carries, and its second the size of the
//! pieces in which the rest arrives.

use bytes::{Buf, Bytes};
use serde::Serialize;
use serde::de::DeserializeOwned;
use squall_executor::control::{Directive, Notice};
use squall_executor::link_frame::{self, Header, Reader};
use squall_protocol::agent::{AgentCall, AgentUpdate, Order, ReadLogs, Supervise};
use squall_protocol::limits::MAX_FRAME_BYTES;
use squall_protocol::manager::{self, ManagerCall};
use squall_protocol::master::{MasterCall, MasterUpdate};
use squall_protocol::{Call, Refusal, Request};
use squall_transport::PartialFrame;

use crate::samples::{encode, samples};

const LINK_LIMIT: usize = 1 << 20;

struct Stream {
    read: fn(&[u8], usize) -> bool,
    frames: fn() -> Vec<Vec<u8>>,
}

const fn of<T: Serialize + DeserializeOwned>() -> Stream {
    Stream { read: read_control::<T>, frames: control_frames::<T> }
}

const fn replies<C: Call>() -> Stream {
    of::<Result<C::Reply, Refusal>>()
}

const STREAMS: &[Stream] = &[
    Stream { read: read_link, frames: link_frames },
    of::<Request<ManagerCall>>(),
    of::<Request<AgentCall>>(),
    of::<Request<MasterCall>>(),
    of::<AgentUpdate>(),
    of::<MasterUpdate>(),
    of::<Order>(),
    of::<Directive>(),
    of::<Notice>(),
    replies::<Supervise>(),
    replies::<ReadLogs>(),
    replies::<manager::Redeem>(),
    replies::<manager::CreateToken>(),
    replies::<manager::ListTokens>(),
    replies::<manager::ReadAudit>(),
    replies::<manager::ListTenants>(),
    replies::<manager::ListNodes>(),
    replies::<manager::DescribeCluster>(),
    replies::<manager::ListJobs>(),
    replies::<manager::Status>(),
    replies::<manager::ServeNode>(),
    replies::<manager::Provision>(),
    replies::<manager::RunJob>(),
    replies::<manager::ReadRecord>(),
];

pub fn run(input: &[u8]) -> bool {
    let [stream, piece, bytes @ ..] = input else { return false };
    (STREAMS[usize::from(*stream) % STREAMS.len()].read)(bytes, usize::from(*piece) + 1)
}

pub fn seeds() -> Vec<Vec<u8>> {
    let seeds_of = |(stream, index): (&Stream, u8)| {
        (stream.frames)().into_iter().map(move |frame| [vec![index, 7], frame].concat())
    };
    STREAMS.iter().zip(0..).flat_map(seeds_of).collect()
}

/// What is accepted must also survive being passed on.
fn read_control<T: Serialize + DeserializeOwned>(mut bytes: &[u8], piece: usize) -> bool {
    let (mut frame, mut accepted) = (PartialFrame::new(MAX_FRAME_BYTES), false);
    while let Ok(missing) = frame.missing() {
        if missing > 0 {
            let Some(arrived) = bytes.split_off(..missing.min(piece)) else { break };
            frame.extend(arrived);
            continue;
        }
        let Ok(message) = frame.take::<T>() else { break };
        let encoded = encode(&message);
        assert_eq!(encode(&postcard::from_bytes::<T>(&encoded).unwrap()), encoded);
        accepted = true;
    }
    accepted
}

fn control_frames<T: Serialize + DeserializeOwned>() -> Vec<Vec<u8>> {
    let framed = |body: Vec<u8>| [&(body.len() as u32).to_le_bytes()[..], &body].concat();
    samples::<T>().iter().map(encode).map(framed).collect()
}

fn read_link(bytes: &[u8], piece: usize) -> bool {
    let (mut frames, mut accepted) = (Reader::new(LINK_LIMIT), false);
    for arrived in bytes.chunks(piece) {
        frames.push(Bytes::copy_from_slice(arrived));
        loop {
            let Ok(frame) = frames.next_frame() else { return accepted };
            let Some((header, mut payload)) = frame else { break };
            let payload = payload.copy_to_bytes(payload.remaining());
            if let Header::Tuples(_) = header {
                crate::batch::run(&payload);
            }
            accepted = true;
        }
    }
    accepted
}

fn link_frames() -> Vec<Vec<u8>> {
    let batches = crate::batch::seeds();
    let frame = |(header, batch): (&Header, &Vec<u8>)| {
        let mut frame = Vec::new();
        link_frame::write(&mut frame, header, batch);
        frame
    };
    samples::<Header>().iter().zip(batches.iter().cycle()).map(frame).collect()
}
