//! All that a job needs in order to resume. This is stored: see the job's record for its version.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};
use squall_protocol::BlobHash;

/// What one spout task has saved, by key. `None` removes a position.
pub type Positions = BTreeMap<String, Option<Vec<u8>>>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// Zero before the first.
    pub number: u64,
    /// The input had ended and the bolts had finished.
    pub closed: bool,
    pub components: BTreeMap<String, Saved>,
}

/// One component's share, which does not depend on how many tasks it has.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Saved {
    pub positions: BTreeMap<String, Vec<u8>>,
    /// Where two hold the same key, the later has its value.
    pub segments: Vec<Segment>,
    pub watermark: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Segment {
    pub blob: BlobHash,
    /// The number of the one that it was written for.
    pub checkpoint: u64,
    pub bytes: u64,
    /// Only its keys in these groups count.
    pub groups: Range<u32>,
}

/// One task's share of a checkpoint that has yet to commit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    pub component: String,
    /// A tuple from before the barrier has failed here, or may yet.
    pub unsettled: bool,
    /// Past all that a spout emitted before the barrier. Right only if no part is unsettled.
    pub exact: Positions,
    /// Past only what had been acked.
    pub cautious: Positions,
    pub segments: Vec<Segment>,
    pub watermark: Option<i64>,
}

impl Checkpoint {
    /// Becomes the checkpoint that is made of these parts, one from each task.
    pub fn advance<'p>(&mut self, number: u64, parts: impl Iterator<Item = &'p Part> + Clone) {
        self.number = number;
        self.components.values_mut().for_each(|saved| saved.segments.clear());
        let unsettled = parts.clone().any(|part| part.unsettled);
        for part in parts {
            self.note_positions_of(
                &part.component,
                if unsettled { &part.cautious } else { &part.exact },
            );
            let saved = self.components.entry(part.component.clone()).or_default();
            saved.segments.extend_from_slice(&part.segments);
            saved.watermark = saved.watermark.max(part.watermark);
        }
        self.components.retain(|_, saved| *saved != Saved::default());
    }

    /// Takes what spouts have saved between checkpoints, by component. Returns whether any changed.
    pub fn note_positions(&mut self, saved: &BTreeMap<String, Positions>) -> bool {
        let mut changed = false;
        for (component, positions) in saved {
            changed |= self.note_positions_of(component, positions);
        }
        changed
    }

    fn note_positions_of(&mut self, component: &str, positions: &Positions) -> bool {
        let mut changed = false;
        for (key, position) in positions {
            let saved = &mut self.components.entry(component.to_owned()).or_default().positions;
            let before = match position {
                Some(position) => saved.insert(key.clone(), position.clone()),
                None => saved.remove(key),
            };
            changed |= before != *position;
        }
        changed
    }

    pub fn blobs(&self) -> BTreeSet<BlobHash> {
        self.segments().map(|segment| segment.blob).collect()
    }

    /// The size of its blobs.
    pub fn bytes(&self) -> u64 {
        BTreeMap::from_iter(self.segments().map(|it| (it.blob, it.bytes))).values().sum()
    }

    pub fn segments(&self) -> impl Iterator<Item = &Segment> {
        self.components.values().flat_map(|saved| &saved.segments)
    }
}
