//! Valid messages of any type, so that seeds follow the protocol as it changes.

use std::collections::BTreeMap;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde::Serialize;
use serde::de::DeserializeOwned;

const ATTEMPTS: usize = 2000;

/// Those that decode from strings of small numbers and short names: the longest for each choice
/// of the first two bytes, where the variant is.
pub fn samples<T: Serialize + DeserializeOwned>() -> Vec<T> {
    const WORDS: [&[u8]; 5] = [&[0], &[0], &[1], b"\x01a", b"\x01b"];
    let mut random = SmallRng::seed_from_u64(0);
    let tail: Vec<u8> = (0..4096).flat_map(|_| WORDS[random.random_range(0..5)]).copied().collect();
    let mut longest = BTreeMap::<_, (usize, T)>::new();
    for _ in 0..ATTEMPTS {
        let variant = random.random_range(0..64);
        let head = if random.random() { [0, variant] } else { [variant % 8, 1] };
        let bytes = [&head, &tail[random.random_range(0..4096)..]].concat();
        let Ok((message, rest)) = postcard::take_from_bytes(&bytes) else { continue };
        let length = bytes.len() - rest.len();
        if longest.get(&head).is_none_or(|(best, _)| length > *best) {
            longest.insert(head, (length, message));
        }
    }
    longest.into_values().map(|(_, message)| message).collect()
}

pub fn encode(message: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(message).expect("a message that was decoded can be encoded")
}
