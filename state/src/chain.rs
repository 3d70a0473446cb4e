//! One task's segments, oldest first, with a copy of each on the local disk. Every method blocks.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result};
use tempfile::{NamedTempFile, TempPath};

use crate::segment::{self, Reader, Writer};
use crate::{Changes, Entry, Segment, Store};

/// Fewer segments than this are not worth a merge.
const MERGE_WIDTH: usize = 4;

pub struct Chain {
    store: Arc<dyn Store>,
    groups: Range<u32>,
    segments: Vec<Segment>,
    /// Of the first segments. The others have yet to be fetched.
    files: Vec<TempPath>,
}

impl Chain {
    /// Takes over what a component's segments hold of these groups.
    pub fn new(store: Arc<dyn Store>, groups: Range<u32>, segments: &[Segment]) -> Self {
        let narrowed = segments.iter().map(|segment| Segment {
            groups: segment.groups.start.max(groups.start)..segment.groups.end.min(groups.end),
            ..segment.clone()
        });
        let segments = narrowed.filter(|segment| !segment.groups.is_empty()).collect();
        Self { store, groups, segments, files: Vec::new() }
    }

    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    /// Gives each key that has a value once, in order of table.
    pub fn read(&mut self, mut each: impl FnMut(Entry) -> Result<()>) -> Result<()> {
        self.fetch()?;
        merge(self.sources(0), |entry| if entry.value.is_some() { each(entry) } else { Ok(()) })
    }

    /// Stores the changes. After an error the chain is as it was, and this can be called again.
    ///
    /// A segment is merged with those after it once they are as large as it is. So there are only
    /// logarithmically many, and a key is rewritten only logarithmically often.
    pub fn append(&mut self, checkpoint: u64, changes: &mut Changes) -> Result<()> {
        self.fetch()?;
        let mut writer = Writer::new()?;
        changes.sorted().try_for_each(|entry| writer.write(entry))?;
        let (mut file, mut bytes) = writer.finish()?;

        let (mut kept, mut later) = (self.segments.len(), bytes);
        for (index, segment) in self.segments.iter().enumerate().rev() {
            if segment.bytes <= later && self.segments.len() + 1 - index >= MERGE_WIDTH {
                kept = index;
            }
            later += segment.bytes;
        }
        if kept < self.segments.len() {
            let mut writer = Writer::new()?;
            // With no older segment left, a removal has nothing to hide.
            merge(self.sources(kept).chain([(&file, &self.groups)]), |entry| {
                if entry.value.is_some() || kept > 0 { writer.write(entry) } else { Ok(()) }
            })?;
            (file, bytes) = writer.finish()?;
        }

        let segment =
            Segment { blob: segment::hash(&file)?, checkpoint, bytes, groups: self.groups.clone() };
        self.store.put(&segment, &file)?;
        self.segments.splice(kept.., [segment]);
        self.files.splice(kept.., [file]);
        Ok(())
    }

    /// Makes the local copies, unless that has been done.
    pub fn fetch(&mut self) -> Result<()> {
        for segment @ Segment { blob, .. } in &self.segments[self.files.len()..] {
            let file = NamedTempFile::new()?.into_temp_path();
            self.store
                .get(segment, &file)
                .with_context(|| format!("cannot fetch segment {blob}"))?;
            self.files.push(file);
        }
        Ok(())
    }

    fn sources(&self, from: usize) -> impl Iterator<Item = (&TempPath, &Range<u32>)> {
        self.files.iter().zip(self.segments.iter().map(|segment| &segment.groups)).skip(from)
    }
}

/// Gives the latest entry of each key, in order.
fn merge<'s>(
    sources: impl Iterator<Item = (&'s TempPath, &'s Range<u32>)>,
    mut each: impl FnMut(Entry) -> Result<()>,
) -> Result<()> {
    let skip_foreign = |reader: &mut Reader, groups: &Range<u32>| {
        while reader.entry().is_some_and(|entry| !groups.contains(&entry.group.into())) {
            reader.advance()?;
        }
        anyhow::Ok(())
    };
    let mut readers = Vec::new();
    for (file, groups) in sources {
        let (reader, _) = readers.push_mut((Reader::open(file)?, groups));
        skip_foreign(reader, groups)?;
    }
    let mut at_least = Vec::new();
    loop {
        let mut least: Option<Entry> = None;
        for (index, (reader, _)) in readers.iter().enumerate() {
            let Some(entry) = reader.entry() else { continue };
            let order = least.map(|least| entry.order().cmp(&least.order()));
            if order.is_some_and(|order| order.is_lt()) {
                at_least.clear();
            }
            if order.is_none_or(|order| order.is_le()) {
                at_least.push(index);
                least = Some(entry);
            }
        }
        let Some(least) = least else { return Ok(()) };
        each(least)?;
        for index in at_least.drain(..) {
            let (reader, groups) = &mut readers[index];
            reader.advance()?;
            skip_foreign(reader, groups)?;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;
    use crate::MemoryStore;

    const GROUPS: u32 = 12;

    fn change(changes: &mut Changes, table: &str, key: u32, value: Option<&[u8]>) {
        changes.push(Entry { table, group: (key % GROUPS) as u16, key: &key.to_be_bytes(), value });
    }

    proptest! {
        #[test]
        fn state_is_whole_after_any_changes_merges_and_rescaling(
            rounds in prop::collection::vec(
                (1..5u32, prop::collection::btree_map((0..2usize, 0..40u32), any::<Option<u8>>(), 0..30)),
                1..25,
            ),
        ) {
            let store = Arc::new(MemoryStore::default());
            let (mut segments, mut model) = (Vec::new(), BTreeMap::new());
            for (tasks, round) in rounds {
                let (mut next, mut read) = (Vec::new(), BTreeMap::new());
                for task in 0..tasks {
                    let groups = task * GROUPS / tasks..(task + 1) * GROUPS / tasks;
                    let mut chain = Chain::new(store.clone(), groups.clone(), &segments);
                    let mut changes = Changes::default();
                    let own = round.iter().rev().filter(|((_, key), _)| groups.contains(&(key % GROUPS)));
                    for (&(table, key), value) in own {
                        let table = ["a", "b"][table];
                        change(&mut changes, table, key, value.as_ref().map(std::slice::from_ref));
                        let place = (table.to_owned(), key.to_be_bytes().to_vec());
                        match value {
                            Some(value) => model.insert(place, vec![*value]),
                            None => model.remove(&place),
                        };
                    }
                    chain.append(1, &mut changes).unwrap();
                    chain.read(|Entry { table, key, value, .. }| {
                        let before = read.insert((table.to_owned(), key.to_vec()), value.unwrap().to_vec());
                        assert_eq!(before, None);
                        Ok(())
                    }).unwrap();
                    next.extend_from_slice(chain.segments());
                }
                prop_assert_eq!(&read, &model);
                segments = next;
            }
        }
    }

    #[test]
    fn a_large_state_is_not_rewritten_for_small_changes_and_its_chain_stays_short() {
        let mut chain = Chain::new(Arc::new(MemoryStore::default()), 0..GROUPS, &[]);
        let mut append = |keys: Range<u32>| {
            let mut changes = Changes::default();
            keys.for_each(|key| change(&mut changes, "counts", key, Some(b"1")));
            chain.append(1, &mut changes).unwrap();
            chain.segments().to_vec()
        };
        let base = append(0..100_000).remove(0);
        let mut written = 0;
        for round in 0..500 {
            let segments = append(round * 10..round * 10 + 10);
            assert!(segments[0] == base && segments.len() <= 12, "{segments:?}");
            written += segments.last().unwrap().bytes;
        }
        assert!(written < base.bytes / 2, "{written} bytes");
    }
}
