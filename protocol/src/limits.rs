//! Bounds that more than one process must agree on.

/// One control frame.
pub const MAX_FRAME_BYTES: usize = 8 << 20;
/// A job's specification or one launch, encoded.
pub const MAX_SPEC_BYTES: usize = 1 << 20;
/// A master's report, encoded.
pub const MAX_REPORT_BYTES: usize = 256 << 10;
/// A job's compare-and-set record.
pub const MAX_RECORD_BYTES: usize = 256 << 10;
pub const MAX_SECRET_BYTES: usize = 64 << 10;
/// The slots that a master may ask for at one time.
pub const MAX_SLOTS: usize = 10_000;
