//! A [`Value`] in managed state, in the plain form that a self-describing format gives it.

use std::fmt;

use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Value;

/// A large integer is a map from null, which no map of ours has for a key, to its digits.
impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => serializer.serialize_unit(),
            Self::Bool(flag) => serializer.serialize_bool(*flag),
            Self::Int(int) => serializer.serialize_i64(*int),
            Self::BigInt(digits) => serializer.collect_map([((), digits)]),
            Self::Float(float) => serializer.serialize_f64(*float),
            Self::Text(text) => serializer.serialize_str(text),
            Self::Bytes(bytes) => serializer.serialize_bytes(bytes),
            Self::List(items) => serializer.collect_seq(items),
            Self::Map(entries) => serializer.collect_map(entries.iter().map(|(key, it)| (key, it))),
        }
    }
}

/// It reads a value of any type. A key that is not text becomes its JSON.
impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Any)
    }
}

struct Any;

macro_rules! plain {
    ($($method:ident($($given:ident: $type:ty)?) => $value:expr;)*) => {$(
        fn $method<E: de::Error>(self $(, $given: $type)?) -> Result<Value, E> {
            Ok($value)
        }
    )*};
}

impl<'de> Visitor<'de> for Any {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    plain! {
        visit_unit() => Value::Null;
        visit_bool(flag: bool) => Value::Bool(flag);
        visit_i64(int: i64) => Value::Int(int);
        visit_u64(int: u64) => int.try_into().map_or_else(|_| Value::BigInt(int.to_string()), Value::Int);
        visit_f64(float: f64) => Value::Float(float);
        visit_str(text: &str) => text.into();
        visit_bytes(bytes: &[u8]) => Value::Bytes(bytes.into());
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Value::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut entries = Vec::new();
        while let Some(entry) = map.next_entry()? {
            entries.push(match entry {
                (Value::Null, Value::Text(digits))
                    if entries.is_empty() && map.size_hint() == Some(0) =>
                {
                    return Ok(Value::BigInt(digits));
                }
                (Value::Text(key), value) => (key, value),
                (key, value) => (key.to_string(), value),
            });
        }
        Ok(Value::Map(entries))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_value_comes_back_unchanged() {
        let json =
            r#"[null, true, -1, 2.0, 123456789012345678901234567890, "雨", {"b": [], "a": {}}]"#;
        let value = Value::List(vec![Value::from_json(json).unwrap(), Value::Bytes(vec![0xff])]);
        assert_eq!(
            rmp_serde::from_slice::<Value>(&rmp_serde::to_vec(&value).unwrap()).unwrap(),
            value
        );
    }
}
