//! Adds up what workers report, past and present.

use std::collections::BTreeMap;

use serde::Serialize;
use squall_protocol::job::ComponentStats;

/// Users name their metrics, so the names kept for each component are bounded.
const MAX_METRICS: usize = 256;

pub type Totals = BTreeMap<String, ComponentStats>;

/// Leaves `tasks` alone, which the plan knows better.
pub fn add(totals: &mut Totals, more: &Totals) {
    for (component, more) in more {
        let total = totals.entry(component.clone()).or_default();
        total.emitted += more.emitted;
        total.acked += more.acked;
        total.failed += more.failed;
        for (name, value) in &more.metrics {
            if total.metrics.len() < MAX_METRICS || total.metrics.contains_key(name) {
                *total.metrics.entry(name.clone()).or_default() += value;
            }
        }
    }
}

pub fn encoded_size(value: &impl Serialize) -> usize {
    postcard::to_stdvec(value).map_or(0, |bytes| bytes.len())
}

/// Sheds users' metrics, and then whole components, until the totals encode in `bytes`.
pub fn shrink_to(totals: &mut Totals, bytes: usize) {
    fn halve<T>(map: &mut BTreeMap<String, T>) {
        let kept = map.len() / 2;
        *map = std::mem::take(map).into_iter().take(kept).collect();
    }
    while encoded_size(totals) > bytes {
        if totals.values().all(|stats| stats.metrics.is_empty()) {
            halve(totals);
        }
        totals.values_mut().for_each(|stats| halve(&mut stats.metrics));
    }
}
