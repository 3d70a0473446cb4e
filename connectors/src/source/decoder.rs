//! From a record to its tuple.

use std::marker::PhantomData;

use anyhow::{anyhow, bail, ensure};
use squall_topology::value::{Cell, Member, ToValue};
use squall_topology::{DEFAULT_STREAM, Result, Streams, Tuple, ValueRef};

use super::{Record, room_for_record, text_or_bytes};
use crate::{DEAD_LETTER_STREAM, Members, OnFailure};

const PAYLOAD_FIELD: &str = "value";
/// What a dead letter keeps of a payload that no tuple can hold.
const EXCERPT_BYTES: usize = 1 << 10;

/// What a record's payload is. One that is absent gives nulls.
#[derive(Clone, Debug, Default)]
pub enum Format {
    /// UTF-8, emitted as `value`.
    #[default]
    Text,
    /// Anything, emitted as `value`.
    Bytes,
    /// An object, of which these members are emitted.
    Json(Members),
}

impl Format {
    pub fn json(members: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::Json(Members::new(members))
    }
}

/// What a spout makes of its records.
///
/// A tuple has the fields of the format, and then the details. A dead letter has the payload as it
/// came in `value`, then the details, and `cause`.
#[derive(Clone, Debug, Default)]
pub struct Decoding {
    pub format: Format,
    /// Some of the record's [`Record::DETAILS`].
    pub details: Vec<String>,
    pub on_failure: OnFailure,
}

impl Decoding {
    pub fn new(format: Format) -> Self {
        Self { format, ..Self::default() }
    }

    pub fn details(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { details: names.into_iter().map(Into::into).collect(), ..self }
    }

    pub fn on_failure(self, on_failure: OnFailure) -> Self {
        Self { on_failure, ..self }
    }
}

pub(super) struct Decoder<R> {
    decoding: Decoding,
    /// The places of the chosen details among the record's.
    details: Vec<usize>,
    max_payload_bytes: usize,
    record: PhantomData<fn(&R)>,
}

impl<R: Record> Decoder<R> {
    pub fn new(decoding: Decoding) -> Self {
        let place = |name: &String| R::DETAILS.iter().position(|known| known == name);
        let details = decoding.details.iter().filter_map(place).collect();
        Self { decoding, details, max_payload_bytes: usize::MAX, record: PhantomData }
    }

    pub fn fit_into(&mut self, max_tuple_bytes: usize) {
        self.max_payload_bytes = room_for_record(max_tuple_bytes);
    }

    pub fn declare(&self, streams: &mut Streams) -> Result<()> {
        let Decoding { format, details, on_failure } = &self.decoding;
        if let Some(unknown) = details.iter().find(|name| !R::DETAILS.contains(&name.as_str())) {
            bail!("its records have no metadata `{unknown}`, only {}", R::DETAILS.join(", "));
        }
        let whole = [PAYLOAD_FIELD.to_owned()];
        let payload = if let Format::Json(members) = format { members.names() } else { &whole };
        streams.fields(DEFAULT_STREAM, &[payload, details].concat());
        if let OnFailure::DeadLetter { .. } = on_failure {
            streams.fields(DEAD_LETTER_STREAM, &[&whole, &details[..], &["cause".into()]].concat());
        }
        Ok(())
    }

    /// The error continues a sentence that begins with the record's origin.
    #[inline]
    pub fn decode<'a>(&'a self, record: &'a R) -> Result<Decoded<'a, R>> {
        if let Some(flaw) = record.flaw() {
            bail!("{flaw}");
        }
        let payload = record.payload();
        ensure!(
            payload.map_or(0, <[u8]>::len) <= self.max_payload_bytes,
            "is longer than the limit of {} bytes: raise `max_tuple_bytes`",
            self.max_payload_bytes
        );
        let text = |bytes| {
            simdutf8::basic::from_utf8(bytes)
                .map_err(|_| anyhow!("is not UTF-8: read it with the format `bytes`"))
        };
        let payload = match (&self.decoding.format, payload) {
            (Format::Json(members), None) => Payload::Members(vec![None; members.names().len()]),
            (Format::Json(members), Some(bytes)) => {
                Payload::Members(members.pick(text(bytes)?).map_err(|why| anyhow!("is {why}"))?)
            }
            (_, None) => Payload::Whole(ValueRef::Null),
            (Format::Text, Some(bytes)) => Payload::Whole(ValueRef::Text(text(bytes)?)),
            (Format::Bytes, Some(bytes)) => Payload::Whole(ValueRef::Bytes(bytes)),
        };
        Ok(Decoded { payload, record, details: &self.details })
    }

    /// For a dead letter.
    pub fn as_it_came<'a>(&'a self, record: &'a R) -> Decoded<'a, R> {
        let payload = record.payload().map(|bytes| match bytes.len() > self.max_payload_bytes {
            true => &bytes[..EXCERPT_BYTES.min(self.max_payload_bytes)],
            false => bytes,
        });
        let payload = match (&self.decoding.format, payload) {
            (Format::Bytes, Some(bytes)) => ValueRef::Bytes(bytes),
            _ => text_or_bytes(payload),
        };
        Decoded { payload: Payload::Whole(payload), record, details: &self.details }
    }
}

enum Payload<'a> {
    Whole(ValueRef<'a>),
    Members(Vec<Option<Member<'a>>>),
}

impl Payload<'_> {
    #[inline]
    fn width(&self) -> usize {
        if let Self::Members(members) = self { members.len() } else { 1 }
    }
}

pub(super) struct Decoded<'a, R> {
    payload: Payload<'a>,
    record: &'a R,
    details: &'a [usize],
}

impl<R: Record> Tuple for Decoded<'_, R> {
    #[inline]
    fn width(&self) -> usize {
        self.payload.width() + self.details.len()
    }

    #[inline]
    fn cell(&self, index: usize) -> Cell<'_> {
        match (index.checked_sub(self.payload.width()), &self.payload) {
            (Some(detail), _) => Cell::Plain(self.record.detail(self.details[detail])),
            (None, Payload::Whole(value)) => Cell::Plain(*value),
            (None, Payload::Members(members)) => members[index].cell(),
        }
    }
}
