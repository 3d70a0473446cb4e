//! Managed state: what a bolt remembers across crashes, rebalances and updates.

mod ahead;
mod key;
mod pages;
mod timers;

use std::any::Any;
use std::fmt;

use anyhow::Context;
use hashbrown::hash_table::{self, HashTable};
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::ahead::Guesses;
pub use self::ahead::Upcoming;
pub(crate) use self::ahead::{FEWEST_AHEAD, ROWS_AHEAD};
pub(crate) use self::key::Keys;
use self::key::Seeds;
pub use self::key::{Key, OwnedKey};
use self::pages::HugePages;
pub(crate) use self::timers::Timers;
pub use self::timers::{Clock, END_OF_TIME, Timer};
use crate::Result;

/// A lookup in a large table misses the cache, and takes as long as walking this many buckets.
const SCANNED_PER_LOOKUP: usize = 32;

/// A value for each key, held in memory and checkpointed. Name it in [`Bolt::state`].
///
/// A checkpoint stores only the values that were reached through `&mut self` since the last, each
/// whole. They are stored with their fields' names, so a later build may add a field that has a
/// `#[serde(default)]`.
///
/// [`Bolt::state`]: crate::Bolt::state
pub struct State<V> {
    entries: Entries<V>,
    guesses: Option<Box<Guesses>>,
    /// Each key that has been added or changed since the last checkpoint.
    changed: Vec<OwnedKey>,
    /// Each key of that checkpoint that has been removed since.
    removed: Vec<OwnedKey>,
    seeds: Seeds,
}

type Entries<V> = HashTable<Entry<V>, HugePages>;

struct Entry<V> {
    key: OwnedKey,
    value: V,
    /// Whether it is in `changed`.
    listed: bool,
    /// Whether a checkpoint has the key. If not, its removal need not be stored.
    stored: bool,
}

impl<V> Entry<V> {
    #[inline(always)]
    fn touch(&mut self, changed: &mut Vec<OwnedKey>) -> &mut V {
        if !self.listed {
            self.list(changed);
        }
        &mut self.value
    }

    #[cold]
    #[inline(never)]
    fn list(&mut self, changed: &mut Vec<OwnedKey>) {
        self.listed = true;
        changed.push(self.key.clone());
    }
}

impl<V> Default for State<V> {
    fn default() -> Self {
        let (entries, guesses, changed, removed) = Default::default();
        Self { entries, guesses, changed, removed, seeds: Seeds::random() }
    }
}

/// A copy is empty: state belongs to one task.
impl<V> Clone for State<V> {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl<V> fmt::Debug for State<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "State of {} keys", self.len())
    }
}

impl<V> State<V> {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    #[inline]
    pub fn get(&self, key: Key) -> Option<&V> {
        Some(&self.entries.get_bucket(self.find(key)?)?.value)
    }

    #[inline]
    pub fn get_mut(&mut self, key: Key) -> Option<&mut V> {
        Some(self.entries.get_bucket_mut(self.find(key)?)?.touch(&mut self.changed))
    }

    /// The key's value, which starts as the default.
    #[inline(always)]
    pub fn entry(&mut self, key: Key) -> &mut V
    where
        V: Default,
    {
        self.entry_or(key, V::default)
    }

    #[inline(always)]
    pub fn entry_or(&mut self, key: Key, first: impl FnOnce() -> V) -> &mut V {
        let entry = match self.find(key) {
            Some(bucket) => self.entries.get_bucket_mut(bucket).expect("it was just found"),
            None => Self::add(&mut self.entries, self.seeds, key.bytes(), first()),
        };
        entry.touch(&mut self.changed)
    }

    pub fn set(&mut self, key: Key, value: V) {
        let mut value = Some(value);
        let place = self.entry_or(key, || value.take().expect("taken once"));
        if let Some(value) = value {
            *place = value;
        }
    }

    pub fn remove(&mut self, key: Key) -> Option<V> {
        let entry = self.find_entry(key)?.remove().0;
        self.removed.extend(entry.stored.then_some(entry.key));
        Some(entry.value)
    }

    /// In no order.
    pub fn iter(&self) -> impl Iterator<Item = (&OwnedKey, &V)> {
        self.entries.iter().map(|entry| (&entry.key, &entry.value))
    }

    /// Removes every key, and gives each with its value.
    pub fn drain(&mut self) -> impl Iterator<Item = (OwnedKey, V)> + use<V> {
        let stored = self.entries.iter().filter(|entry| entry.stored);
        self.removed.extend(stored.map(|entry| entry.key.clone()));
        self.changed.clear();
        std::mem::take(&mut self.entries).into_iter().map(|entry| (entry.key, entry.value))
    }

    fn find_entry(
        &mut self,
        key: Key,
    ) -> Option<hash_table::OccupiedEntry<'_, Entry<V>, HugePages>> {
        self.entries.find_entry(self.seeds.hash(key), |entry| entry.key.is(key)).ok()
    }

    #[inline(never)]
    fn add<'t>(
        entries: &'t mut Entries<V>,
        seeds: Seeds,
        key: &[u8],
        value: V,
    ) -> &'t mut Entry<V> {
        let key = Key::new(key);
        let entry = Entry { key: key.to_owned(), value, listed: false, stored: false };
        let rehash = |entry: &Entry<V>| seeds.hash(entry.key.key());
        entries.insert_unique(seeds.hash(key), entry, rehash).into_mut()
    }
}

/// Takes a key's group, its bytes, and its encoded value unless it was removed.
#[doc(hidden)]
pub type Writer<'a> = dyn FnMut(u16, &[u8], Option<&[u8]>) + 'a;

/// A [`State`] of any type, as the engine sees it.
#[doc(hidden)]
pub trait Table: Any {
    /// Writes what has changed since the last call.
    fn snapshot(&mut self, write: &mut Writer) -> Result<()>;

    /// Applies one thing that `snapshot` wrote.
    fn restore(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()>;

    /// Changes nothing but how soon those rows find their values.
    fn prepare_for(&mut self, upcoming: &mut Upcoming);

    /// Leaves it empty.
    fn take(&mut self) -> Box<dyn Table>;

    /// Undoes `take`, for a table of the same type.
    fn replace(&mut self, with: Box<dyn Table>);
}

impl<V: Serialize + DeserializeOwned + 'static> Table for State<V> {
    fn snapshot(&mut self, write: &mut Writer) -> Result<()> {
        for key in std::mem::take(&mut self.removed) {
            if self.find_entry(key.key()).is_none() {
                key.with(|key| write(key.group(), key.bytes(), None));
            }
        }
        let (changed, mut encoded) = (std::mem::take(&mut self.changed), Vec::new());
        let mut store = |entry: &mut Entry<V>| {
            // A key that was removed and set again is listed twice.
            if std::mem::take(&mut entry.listed) {
                entry.stored = true;
                encoded.clear();
                rmp_serde::encode::write_named(&mut encoded, &entry.value)?;
                entry.key.with(|key| write(key.group(), key.bytes(), Some(&encoded)));
            }
            Ok(())
        };
        if changed.len() > self.entries.num_buckets() / SCANNED_PER_LOOKUP {
            return self.entries.iter_mut().try_for_each(store);
        }
        changed.iter().try_for_each(|key| {
            self.find_entry(key.key()).map_or(Ok(()), |found| store(found.into_mut()))
        })
    }

    fn restore(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        let key = Key::new(key);
        self.find_entry(key).map(hash_table::OccupiedEntry::remove);
        if let Some(value) = value {
            let value = rmp_serde::from_slice(value).with_context(|| {
                format!("what is stored for {} is not a {}", key, std::any::type_name::<V>())
            })?;
            Self::add(&mut self.entries, self.seeds, key.bytes(), value).stored = true;
        }
        Ok(())
    }

    fn prepare_for(&mut self, upcoming: &mut Upcoming) {
        self.look_ahead(upcoming);
    }

    fn take(&mut self) -> Box<dyn Table> {
        Box::new(std::mem::take(self))
    }

    fn replace(&mut self, with: Box<dyn Table>) {
        *self = *(with as Box<dyn Any>).downcast().expect("a name keeps its type");
    }
}

/// Where a bolt names its [`State`]s.
pub struct States<'a>(#[doc(hidden)] pub &'a mut dyn FnMut(&str, &mut dyn Table));

impl States<'_> {
    /// The name is how a later build finds it. Names that start with `$` are the engine's.
    pub fn add<V>(&mut self, name: &str, state: &mut State<V>) -> &mut Self
    where
        V: Serialize + DeserializeOwned + 'static,
    {
        self.0(name, state);
        self
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn snapshots_hold_only_what_changed_and_restore_to_the_same_values(
            keys in prop::collection::vec("[ab]{0,20}", 1..12),
            room in 0..500usize,
            rounds in prop::collection::vec(prop::collection::vec((0..12usize, 0..4u8), 0..20), 1..6),
        ) {
            let (mut state, mut copy) = (State::<u64>::default(), State::<u64>::default());
            // In a roomy table, few changes are looked up and many are scanned for.
            state.entries.reserve(room, |_| unreachable!("it is empty"));
            let mut model = BTreeMap::<&str, u64>::new();
            for round in rounds {
                let mut touched = Vec::new();
                for (index, action) in round {
                    let text = keys[index % keys.len()].as_str();
                    let key = Key::new(text.as_bytes());
                    touched.extend((action > 0).then_some(key.bytes()));
                    match action {
                        0 => prop_assert_eq!(state.get(key), model.get(text)),
                        1 => prop_assert_eq!(state.remove(key), model.remove(text)),
                        _ => {
                            *state.entry(key) += 1;
                            *model.entry(text).or_default() += 1;
                        }
                    }
                }
                state.snapshot(&mut |_, key, value| {
                    assert!(touched.contains(&key));
                    copy.restore(key, value).unwrap();
                }).unwrap();
                let restored = copy.iter().map(|(key, count)| (key.values(), *count));
                let mut restored: Vec<_> = restored.collect();
                restored.sort_by_key(|(key, _)| format!("{key:?}"));
                let mut wanted: Vec<_> = model.iter().map(|(&key, &n)| (vec![key.into()], n)).collect();
                wanted.sort_by_key(|(key, _)| format!("{key:?}"));
                prop_assert_eq!(restored, wanted);
            }
        }
    }

    #[test]
    fn a_key_that_comes_and_goes_between_checkpoints_is_not_stored() {
        let (mut state, mut written) = (State::<u64>::default(), Vec::new());
        state.set(Key::new(b"old"), 1);
        state.snapshot(&mut |_, _, _| {}).unwrap();
        [b"one", b"two"].into_iter().for_each(|key| state.set(Key::new(key), 1));
        state.remove(Key::new(b"one"));
        assert_eq!(state.drain().count(), 2);
        state.snapshot(&mut |_, key, value| written.push((key.to_vec(), value.is_some()))).unwrap();
        assert_eq!(written, [(b"old".to_vec(), false)]);
    }

    #[test]
    fn a_value_of_another_type_is_refused_and_a_new_field_takes_its_default() {
        #[derive(Default, serde::Serialize, serde::Deserialize)]
        struct Before {
            count: u64,
        }
        #[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
        struct After {
            #[serde(default)]
            largest: u64,
            count: u64,
        }
        let (mut before, mut after) = (State::<Before>::default(), State::<After>::default());
        before.entry(Key::new(b"storm")).count = 3;
        let mut refusal = String::new();
        let mut restore = |_, key: &[u8], value: Option<&[u8]>| {
            after.restore(key, value).unwrap();
            refusal = State::<u64>::default().restore(key, value).unwrap_err().to_string();
        };
        before.snapshot(&mut restore).unwrap();
        assert_eq!(after.get(Key::new(b"storm")), Some(&After { largest: 0, count: 3 }));
        assert_eq!(refusal, r#"what is stored for ["storm"] is not a u64"#);
    }
}
