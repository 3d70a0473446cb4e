//! Thrift's binary protocol, as trees of values.

pub mod topology;

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use thrift::TConfiguration;
use thrift::protocol::{
    TBinaryInputProtocol, TBinaryOutputProtocol, TFieldIdentifier, TInputProtocol, TListIdentifier,
    TMapIdentifier, TMessageIdentifier, TOutputProtocol, TType,
};

/// Nimbus's deepest call nests nine deep.
const MAX_DEPTH: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Bool(bool),
    I32(i32),
    Double(f64),
    /// Text too.
    Bytes(Vec<u8>),
    Struct(BTreeMap<i16, Value>),
    List(Vec<Value>),
    Map(Vec<(Value, Value)>),
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Bytes(text.into())
    }
}

impl Value {
    pub fn of(fields: impl IntoIterator<Item = (i16, Self)>) -> Self {
        Self::Struct(fields.into_iter().collect())
    }

    pub fn get(&self, id: i16) -> Option<&Self> {
        if let Self::Struct(fields) = self { fields.get(&id) } else { None }
    }

    /// Reads a field that may be absent. `name` is for messages.
    pub fn optional<'a, T>(
        &'a self,
        id: i16,
        name: &str,
        read: impl FnOnce(&'a Self) -> Result<T>,
    ) -> Result<Option<T>> {
        self.get(id).map(read).transpose().with_context(|| format!("in {name}"))
    }

    pub fn field<'a, T>(
        &'a self,
        id: i16,
        name: &str,
        read: impl FnOnce(&'a Self) -> Result<T>,
    ) -> Result<T> {
        self.optional(id, name, read)?.with_context(|| format!("{name} is missing"))
    }

    pub fn bytes(&self) -> Result<&[u8]> {
        if let Self::Bytes(bytes) = self { Ok(bytes) } else { bail!("expected a string") }
    }

    pub fn text(&self) -> Result<String> {
        Ok(str::from_utf8(self.bytes()?)?.to_owned())
    }

    pub fn count(&self) -> Result<u32> {
        let Self::I32(number) = *self else { bail!("expected an i32") };
        number.try_into().ok().with_context(|| format!("{number} is below zero"))
    }

    pub fn texts(&self) -> Result<Vec<String>> {
        let Self::List(items) = self else { bail!("expected a list") };
        items.iter().map(Self::text).collect()
    }

    pub fn map<K: Ord, V>(
        &self,
        key: impl Fn(&Self) -> Result<K>,
        value: impl Fn(&Self) -> Result<V>,
    ) -> Result<BTreeMap<K, V>> {
        let Self::Map(entries) = self else { bail!("expected a map") };
        entries.iter().map(|entry| Ok((key(&entry.0)?, value(&entry.1)?))).collect()
    }

    fn kind(&self) -> TType {
        match self {
            Self::Bool(_) => TType::Bool,
            Self::I32(_) => TType::I32,
            Self::Double(_) => TType::Double,
            Self::Bytes(_) => TType::String,
            Self::Struct(_) => TType::Struct,
            Self::List(_) => TType::List,
            Self::Map(_) => TType::Map,
        }
    }
}

/// Reads from bytes that are all at hand, and allocates no string longer than they are.
pub struct Decoder<'a>(TBinaryInputProtocol<&'a [u8]>);

impl<'a> Decoder<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        let limits = TConfiguration::builder().max_string_size(Some(bytes.len())).build();
        Self(TBinaryInputProtocol::with_config(bytes, false, limits.expect("they do not conflict")))
    }

    pub fn header(&mut self) -> Result<TMessageIdentifier> {
        self.0.read_message_begin().map_err(explain)
    }

    /// The struct that fills the rest.
    pub fn body(mut self) -> Result<Value> {
        let body = self.read(TType::Struct, 0).map_err(explain)?;
        ensure!(self.0.transport.is_empty(), "bytes follow its end");
        Ok(body.expect("a struct is always kept"))
    }

    /// `None` for a type that nothing here uses.
    fn read(&mut self, kind: TType, depth: usize) -> thrift::Result<Option<Value>> {
        if depth > MAX_DEPTH {
            return Err("values nest too deep".into());
        }
        Ok(Some(match kind {
            TType::Bool => Value::Bool(self.0.read_bool()?),
            TType::I32 => Value::I32(self.0.read_i32()?),
            TType::Double => Value::Double(self.0.read_double()?),
            TType::String => Value::Bytes(self.0.read_bytes()?),
            TType::Struct => {
                let mut fields = BTreeMap::new();
                loop {
                    let TFieldIdentifier { field_type, id, .. } = self.0.read_field_begin()?;
                    if field_type == TType::Stop {
                        break Value::Struct(fields);
                    }
                    fields.extend(id.zip(self.read(field_type, depth + 1)?));
                }
            }
            TType::List => {
                let (list, mut items) = (self.0.read_list_begin()?, Vec::new());
                for _ in 0..list.size {
                    items.extend(self.read(list.element_type, depth + 1)?);
                }
                Value::List(items)
            }
            TType::Map => {
                let (map, mut entries) = (self.0.read_map_begin()?, Vec::new());
                for _ in 0..map.size {
                    let key = self.read(map.key_type.unwrap_or(TType::Stop), depth + 1)?;
                    let value = self.read(map.value_type.unwrap_or(TType::Stop), depth + 1)?;
                    entries.extend(key.zip(value));
                }
                Value::Map(entries)
            }
            other => return self.0.skip(other).map(|()| None),
        }))
    }
}

/// The library's `Display` gives only the kind of an error.
fn explain(error: thrift::Error) -> anyhow::Error {
    match error {
        thrift::Error::Protocol(error) => anyhow!(error.message),
        thrift::Error::Application(error) => anyhow!(error.message),
        _ => anyhow!("it ends too soon"),
    }
}

pub fn encode(header: &TMessageIdentifier, body: &Value) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut out = TBinaryOutputProtocol::new(&mut bytes, true);
    let written = out.write_message_begin(header).and_then(|()| write(&mut out, body));
    written.expect("memory takes any write");
    bytes
}

fn write(out: &mut impl TOutputProtocol, value: &Value) -> thrift::Result<()> {
    // Every collection in a reply holds structs.
    let kind = |first: Option<&Value>| first.map_or(TType::Struct, Value::kind);
    match value {
        Value::Bool(flag) => out.write_bool(*flag),
        Value::I32(number) => out.write_i32(*number),
        Value::Double(number) => out.write_double(*number),
        Value::Bytes(bytes) => out.write_bytes(bytes),
        Value::Struct(fields) => {
            for (&id, value) in fields {
                let field = TFieldIdentifier { name: None, field_type: value.kind(), id: Some(id) };
                out.write_field_begin(&field)?;
                write(out, value)?;
            }
            out.write_field_stop()
        }
        Value::List(items) => {
            out.write_list_begin(&TListIdentifier::new(kind(items.first()), items.len() as i32))?;
            items.iter().try_for_each(|item| write(out, item))
        }
        Value::Map(entries) => {
            let (key, value) = entries.first().map(|(key, value)| (key, value)).unzip();
            out.write_map_begin(&TMapIdentifier::new(
                kind(key),
                kind(value),
                entries.len() as i32,
            ))?;
            entries
                .iter()
                .try_for_each(|(key, value)| write(out, key).and_then(|()| write(out, value)))
        }
    }
}

#[cfg(test)]
mod tests {
    use thrift::protocol::TMessageType;

    use super::*;

    fn decode(bytes: &[u8]) -> Result<Value> {
        let mut decoder = Decoder::new(bytes);
        decoder.header()?;
        decoder.body()
    }

    fn call(body: &Value) -> Vec<u8> {
        encode(&TMessageIdentifier::new("f", TMessageType::Call, 1), body)
    }

    #[test]
    fn no_cut_or_changed_byte_panics() {
        let list = Value::List(vec![Value::Double(1.5)]);
        let map = Value::Map(vec![("key".into(), list)]);
        let body = Value::of([(1, map), (2, Value::Bool(true)), (513, Value::I32(-7))]);
        let bytes = call(&body);
        assert_eq!(decode(&bytes).unwrap(), body);
        for at in 0..bytes.len() {
            assert!(decode(&bytes[..at]).is_err());
            for byte in 0..=u8::MAX {
                let mut changed = bytes.clone();
                changed[at] = byte;
                decode(&changed).ok();
            }
        }
    }

    #[test]
    fn lengths_and_depth_are_bounded() {
        let body = |bytes: &[u8]| Decoder::new(bytes).body().unwrap_err().to_string();
        assert!(body(&[11, 0, 1, 0x7f, 0, 0, 0]).contains("exceeds"));
        assert_eq!(body(&[15, 0, 1, 8, 0, 9, 0, 0]), "it ends too soon");
        assert_eq!(body(&[0, 0]), "bytes follow its end");
        let deep = (0..40).fold(Value::I32(1), |inner, _| Value::List(vec![inner]));
        let error = decode(&call(&Value::of([(1, deep)]))).unwrap_err();
        assert_eq!(error.to_string(), "values nest too deep");
    }
}
