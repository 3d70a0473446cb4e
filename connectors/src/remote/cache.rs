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
pub(super) struct Cache<V> {
    caching: Caching,
    young: HashMap<Vec<u8>, (Instant, V)>,
    old: HashMap<Vec<u8>, (Instant, V)>,
}

impl<V: Clone> Cache<V> {
    pub fn new(caching: Caching) -> Self {
        Self { caching, young: HashMap::default(), old: HashMap::default() }
    }

    #[inline]
    pub fn get(&mut self, key: &[u8], now: Instant) -> Option<V> {
        let ttl = self.caching.ttl;
        let is_fresh = |(fetched, _): &(Instant, V)| now.duration_since(*fetched) < ttl;
        if let Some(entry) = self.young.get(key) {
            return is_fresh(entry).then(|| entry.1.clone());
        }
        let (key, (fetched, value)) = self.old.remove_entry(key).filter(|it| is_fresh(&it.1))?;
        self.put(&key, value.clone(), fetched);
        Some(value)
    }

    pub fn put(&mut self, key: &[u8], value: V, fetched: Instant) {
        if self.young.len() >= self.caching.keys.div_ceil(2) {
            std::mem::swap(&mut self.young, &mut self.old);
            self.young.clear();
        }
        if self.caching.keys > 0 {
            self.young.insert(key.to_owned(), (fetched, value));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_in_use_stays_until_it_expires_and_the_others_make_room() {
        let (now, ttl) = (Instant::now(), Duration::from_secs(5));
        let mut cache = Cache::new(Caching { keys: 10, ttl });
        cache.put(b"hot", 1, now);
        for cold in 0..100 {
            cache.put(&[cold], 0, now);
            assert_eq!(cache.get(b"hot", now), Some(1));
            assert!(cache.young.len() + cache.old.len() <= 10);
        }
        assert_eq!((cache.get(&[0], now), cache.get(b"hot", now + ttl)), (None, None));

        let mut off = Cache::new(Caching { keys: 0, ttl });
        off.put(b"hot", 1, now);
        assert_eq!(off.get(b"hot", now), None);
    }
}
