//! Bounds that more than one process must agree on.

/// One control frame.
pub const MAX_FRAME_BYTES: usize = 8 << 20;
/// A job's specification or one launch, encoded.
pub const MAX_SPEC_BYTES: usize = 1 << 20;
/// A master's report, encoded.
pub const MAX_REPORT_BYTES: usize = 256 << 10;
/// A job's compare-and-set record.
pub const MAX_RECORD_BYTES: usize = 1 << 20;
/// The blobs that a record lists.
pub const MAX_RECORD_BLOBS: usize = 32_768;
pub const MAX_SECRET_BYTES: usize = 64 << 10;
/// The slots that a master may ask for at one time.
pub const MAX_SLOTS: usize = 10_000;
/// The secrets that one job may declare.
pub const MAX_JOB_SECRETS: usize = 100;
/// The volumes of one node or tenant.
pub const MAX_VOLUMES: usize = 16;
/// A node's description, a placement or a layout, encoded.
pub const MAX_LABEL_BYTES: usize = 4 << 10;
/// Why something ended, in words. The middle of a longer text is cut out.
pub const MAX_REASON_BYTES: usize = 4 << 10;
/// What a job's folder may hold.
pub const MAX_FOLDER_FILES: usize = 200_000;
pub const MAX_FOLDER_BYTES: u64 = 8 << 30;
