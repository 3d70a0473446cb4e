//! What a lookup remembers.

use std::time::{Duration, Instant};

use foldhash::HashMap;

/// How many answers a task keeps, and for how long.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caching {
    /// Zero turns the cache off.
    pub keys: usize,
    pub ttl: Duration,
}

impl Default for Caching {
    fn default() -> Self {
        Self { keys: 100_000, ttl: Duration::from_secs(60) }
    }
}

/// Two generations: when the young one fills, the old one is dropped, less the keys that were used.
#[derive(Clone)]
pub(super) struct Cache<V> {
    caching: Caching,
    young: HashMap<Vec<u8>, (Instant, V)>,
    old: HashMap<Vec<u8>, (Instant, V)>,
}

impl<V: Clone> Cache<V> {
    pub fn new(caching: Caching) -> Self {
        Self { caching, young: HashMap::default(), old: HashMap::default() }
    }

    /// Lends the key's value to `found`, if it has a fresh one.
    #[inline]
    pub fn with<T>(&mut self, key: &[u8], now: Instant, found: impl FnOnce(&V) -> T) -> Option<T> {
        let ttl = self.caching.ttl;
        let is_fresh = |(fetched, _): &(Instant, V)| now.duration_since(*fetched) < ttl;
        if let Some(entry) = self.young.get(key) {
            return is_fresh(entry).then(|| found(&entry.1));
        }
        if self.old.is_empty() {
            return None;
        }
        let (fetched, value) = self.old.remove(key).filter(is_fresh)?;
        self.put(key, &value, fetched);
        Some(found(&value))
    }

    pub fn put(&mut self, key: &[u8], value: &V, fetched: Instant) {
        if self.caching.keys == 0 {
            return;
        }
        if self.young.len() >= self.caching.keys.div_ceil(2) {
            std::mem::swap(&mut self.young, &mut self.old);
            self.young.clear();
        }
        self.young.insert(key.to_owned(), (fetched, value.clone()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_in_use_stays_until_it_expires_and_the_others_make_room() {
        let (now, ttl) = (Instant::now(), Duration::from_secs(5));
        let mut cache = Cache::new(Caching { keys: 10, ttl });
        cache.put(b"hot", &1, now);
        for cold in 0..100 {
            cache.put(&[cold], &0, now);
            assert_eq!(cache.with(b"hot", now, |&it| it), Some(1));
            assert!(cache.young.len() + cache.old.len() <= 10);
        }
        assert_eq!(
            (cache.with(&[0], now, |&it| it), cache.with(b"hot", now + ttl, |&it| it)),
            (None, None)
        );

        let mut off = Cache::new(Caching { keys: 0, ttl });
        off.put(b"hot", &1, now);
        assert_eq!(off.with(b"hot", now, |&it| it), None);
    }
}
