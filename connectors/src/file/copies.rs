//! The unacked records that cannot be read again from their file.

use std::sync::Arc;

use foldhash::HashMap;

use crate::records::Decoder;

/// With this much unacked, a task reads no more.
const MAX_BYTES: usize = 32 << 20;

#[derive(Default)]
pub struct Copies {
    records: HashMap<u64, (Arc<Decoder>, Box<[u8]>)>,
    bytes: usize,
}

impl Copies {
    #[inline(never)]
    pub fn keep(&mut self, id: u64, decoder: &Arc<Decoder>, record: &[u8]) {
        self.bytes += record.len();
        self.records.insert(id, (Arc::clone(decoder), record.into()));
    }

    pub fn get(&self, id: u64) -> Option<(&Decoder, &[u8])> {
        self.records.get(&id).map(|(decoder, record)| (&**decoder, &**record))
    }

    #[inline]
    pub fn release(&mut self, id: u64) {
        if !self.records.is_empty()
            && let Some((_, record)) = self.records.remove(&id)
        {
            self.bytes -= record.len();
        }
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.bytes >= MAX_BYTES
    }

    pub fn has_any_of(&self, file: u64) -> bool {
        self.records.keys().any(|&id| super::file_and_offset(id).0 == file)
    }
}
