//! Values by id, for ids that are nearly always removed in the order that they came.

use std::collections::VecDeque;

use foldhash::HashMap;

/// A value is hashed only if it is overtaken or looked up, so most cost no miss of the cache.
pub(super) struct Held<V> {
    in_order: VecDeque<(u64, V)>,
    overtaken: HashMap<u64, V>,
}

impl<V> Default for Held<V> {
    fn default() -> Self {
        Self { in_order: VecDeque::new(), overtaken: HashMap::default() }
    }
}

impl<V> Held<V> {
    #[inline]
    pub fn insert(&mut self, id: u64, value: V) {
        self.in_order.push_back((id, value));
    }

    #[inline]
    pub fn remove(&mut self, id: u64) -> Option<V> {
        match self.in_order.pop_front_if(|(first, _)| *first == id) {
            Some((_, value)) => Some(value),
            None => self.index_up_to(id).remove(&id),
        }
    }

    pub fn get(&mut self, id: u64) -> Option<&V> {
        self.index_up_to(id).get(&id)
    }

    /// Those with these ids, which are quickest to find in the order that they came.
    pub fn among(&self, ids: impl Iterator<Item = u64>) -> impl Iterator<Item = &V> {
        let mut start = 0;
        ids.filter_map(move |id| {
            self.overtaken.get(&id).or_else(|| {
                let mut places = (start..self.in_order.len()).chain(0..start);
                start = places.find(|&place| self.in_order[place].0 == id)?;
                Some(&self.in_order[start].1)
            })
        })
    }

    fn index_up_to(&mut self, id: u64) -> &mut HashMap<u64, V> {
        while !self.overtaken.contains_key(&id)
            && let Some((first, value)) = self.in_order.pop_front()
        {
            self.overtaken.insert(first, value);
        }
        &mut self.overtaken
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_found_and_removed_in_any_order() {
        let mut held = Held::default();
        (0..8).for_each(|id| held.insert(id, id * 10));
        assert_eq!([0, 2, 2].map(|id| held.remove(id)), [Some(0), Some(20), None]);
        (8..12).for_each(|id| held.insert(id, id * 10));
        assert_eq!(Vec::from_iter(held.among([10, 1, 2, 8].into_iter())), [&100, &10, &80]);
        assert_eq!(held.get(9), Some(&90));
        assert_eq!([11, 10, 9, 1].map(|id| held.remove(id)), [110, 100, 90, 10].map(Some));
    }
}
