//! An aggregate as an outside store holds it: with a note of what has gone into it.

use std::fmt::Write;

use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};
use squall_topology::{Result, Value};

const VERSION: i64 = 1;

/// Names one key's change in one transaction, for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub transaction: i64,
    /// Tells apart the changes of one transaction that meet under one key of the store.
    pub part: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Stamped {
    pub value: Value,
    /// The last that changed it.
    transaction: i64,
    parts: Vec<Value>,
}

impl Stamped {
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let json = str::from_utf8(bytes).ok().and_then(|text| Value::from_json(text).ok());
        let mut members = if let Some(Value::Map(members)) = json { members } else { Vec::new() };
        let mut take = |name: &str| {
            let place = members.iter().position(|(key, _)| key == name);
            place.map(|place| members.swap_remove(place).1).context("it is not an aggregate")
        };
        match (take("version")?, take("value")?, take("transaction")?, take("parts")?) {
            (Value::Int(VERSION), value, Value::Int(transaction), Value::List(parts)) => {
                Ok(Self { value, transaction, parts })
            }
            _ => bail!("it is an aggregate of another version"),
        }
    }

    pub fn encode(self) -> String {
        let Self { value, transaction, parts } = self;
        let (mut json, parts) = (String::with_capacity(128), Value::List(parts));
        _ = write!(
            json,
            r#"{{"value":{value},"transaction":{transaction},"parts":{parts},"version":{VERSION}}}"#
        );
        json
    }

    /// Of two values of one key, the later has the higher.
    pub fn age(&self) -> (i64, usize) {
        (self.transaction, self.parts.len())
    }

    /// No transaction is applied until the last has been, by every task.
    pub fn includes(&self, stamp: Stamp) -> bool {
        self.transaction > stamp.transaction
            || (self.transaction == stamp.transaction && self.parts.contains(&stamp.part.into()))
    }

    /// What follows `before`, once `change` has been made to its value.
    pub fn after(
        before: Option<Self>,
        Stamp { transaction, part }: Stamp,
        change: impl FnOnce(Option<Value>) -> Result<Value>,
    ) -> Result<Self> {
        let (value, mut parts) = match before {
            Some(it) if it.transaction == transaction => (Some(it.value), it.parts),
            other => (other.map(|it| it.value), Vec::new()),
        };
        parts.push(part.into());
        Ok(Self { value: change(value)?, transaction, parts })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_knows_each_change_that_it_has_had() {
        let [old, one, other, next] =
            [(6, 9), (7, 0), (7, 1), (8, 0)].map(|(transaction, part)| Stamp { transaction, part });
        let first = Stamped::after(None, one, |_| Ok(1.into())).unwrap();
        assert_eq!(
            [old, one, other, next].map(|it| first.includes(it)),
            [true, true, false, false]
        );
        let second = Stamped::after(Some(first.clone()), other, |_| Ok(2.into())).unwrap();
        assert!(second.includes(one) && second.includes(other) && second.age() > first.age());

        let text = second.clone().encode();
        assert_eq!(text, r#"{"value":2,"transaction":7,"parts":[0,1],"version":1}"#);
        assert_eq!(Stamped::decode(text.as_bytes()).unwrap(), second);
        assert!(Stamped::decode(text.replace(":1}", ":2}").as_bytes()).is_err());
        assert!(Stamped::decode(b"12").is_err());
    }
}
