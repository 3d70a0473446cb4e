use std::ops::Range;

use anyhow::{Context, anyhow};
use squall_topology::value::{FromValue, WrongType};
use squall_topology::{Key, Result};

/// One key's aggregate.
#[derive(Debug)]
pub struct Group<'a, V> {
    pub key: Key<'a>,
    /// In milliseconds since 1970, for a window of time.
    pub window: Option<Range<i64>>,
    pub value: &'a V,
}

impl<'a, V> Group<'a, V> {
    /// One of the fields that it was grouped by.
    pub fn key_at<T: FromValue<'a>>(&self, index: usize) -> Result<T> {
        let value = self.key.values().nth(index).context("the key has fewer fields")?;
        T::from_value(value)
            .map_err(|WrongType(expected)| anyhow!("a key is {}, and not {expected}", value.kind()))
    }
}
