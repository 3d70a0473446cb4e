//! What the spouts of outside systems share. Such a spout fetches [`Record`]s and offers them to
//! an [`Intake`], which decodes them, emits them, and holds them until they are acked.

mod decoder;
mod held;
mod intake;

pub use decoder::{Decoding, Format};
pub use intake::Intake;
use squall_topology::{TaskContext, ValueRef};

/// A message as an outside system delivers it.
pub trait Record {
    /// What a tuple can have beside the payload, such as `key`.
    const DETAILS: &'static [&'static str];

    /// `None` if it has none, which is not the same as an empty one.
    fn payload(&self) -> Option<&[u8]>;

    /// Why no format can decode it. This continues a sentence that begins with its origin.
    fn flaw(&self) -> Option<&str> {
        None
    }

    /// By its place in [`Self::DETAILS`].
    fn detail(&self, index: usize) -> ValueRef<'_>;

    /// How an error names it, as in "offset 7 of partition 0 of `clicks`".
    fn origin(&self) -> String;
}

/// `squall.TENANT.JOB.COMPONENT`: a name for the component in an outside system, which is the same
/// each time that the job runs.
pub fn identity(context: &TaskContext) -> String {
    let tenant = std::env::var("SQUALL_TENANT").unwrap_or_else(|_| "default".into());
    let job = std::env::var("SQUALL_JOB").unwrap_or_else(|_| context.plan().name.to_string());
    format!("squall.{tenant}.{job}.{}", context.component().name)
}

/// The longest record that leaves a tuple room for its details and a dead letter's cause.
pub(crate) fn room_for_record(max_tuple_bytes: usize) -> usize {
    max_tuple_bytes - (64 << 10).min(max_tuple_bytes / 2)
}

/// Text if it is UTF-8.
#[inline]
pub fn text_or_bytes(bytes: Option<&[u8]>) -> ValueRef<'_> {
    bytes.map_or(ValueRef::Null, |bytes| {
        str::from_utf8(bytes).map_or(ValueRef::Bytes(bytes), ValueRef::Text)
    })
}
