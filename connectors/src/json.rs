use squall_topology::value::{InvalidJson, Member};
use squall_topology::{Bolt, DEFAULT_STREAM, Output, Result, Row, Streams, Value};

use crate::columns::Columns;
use crate::numbers::quote_long_decimals;

/// Reads a text field as a JSON object, and emits some of its members as fields.
///
/// `user.id` reaches into a nested object. A missing member is null, blank text is skipped, and
/// anything else that is not an object fails the tuple.
#[derive(Clone, Debug)]
pub struct ParseJson {
    field: Columns,
    members: Members,
}

impl ParseJson {
    pub fn new(field: &str, members: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { field: Columns::new([field]), members: Members::new(members) }
    }
}

impl Bolt for ParseJson {
    type Input<'a> = Row<'a>;

    fn declare(&self, streams: &mut Streams) -> Result<()> {
        streams.fields(DEFAULT_STREAM, self.members.names());
        self.field.check(streams)
    }

    fn execute(&mut self, row: Row, out: &mut Output) -> Result<()> {
        let text: &str = row.field_at(self.field.of(row, out)?[0])?;
        if text.trim_start().is_empty() {
            return Ok(());
        }
        out.emit(self.members.pick(text)?);
        Ok(())
    }
}

/// Picks members out of JSON objects. `user.id` reaches into a nested object.
#[derive(Clone, Debug)]
pub struct Members {
    paths: Vec<String>,
}

impl Members {
    pub fn new(paths: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { paths: paths.into_iter().map(Into::into).collect() }
    }

    pub fn names(&self) -> &[String] {
        &self.paths
    }

    /// In the order of [`Self::names`], with `None` for one that is missing. Of repeated keys the
    /// last counts. A decimal that a float would round is text.
    #[inline]
    pub fn pick<'a>(&self, json: &'a str) -> Result<Vec<Option<Member<'a>>>, InvalidJson> {
        let picked = self.pick_with_floats(json)?;
        let may_be_rounded = picked.iter().flatten().any(|member| {
            matches!(member, Member::Other(Value::Float(_) | Value::List(_) | Value::Map(_)))
        });
        let Some(exact) = may_be_rounded.then(|| quote_long_decimals(json)).flatten() else {
            return Ok(picked);
        };
        let owned = |member: Member| match member {
            Member::Text(text) => Member::Other(Value::Text(text.into_owned())),
            Member::Other(value) => Member::Other(value),
        };
        Ok(self.pick_with_floats(&exact)?.into_iter().map(|member| member.map(owned)).collect())
    }

    #[inline]
    fn pick_with_floats<'a>(&self, json: &'a str) -> Result<Vec<Option<Member<'a>>>, InvalidJson> {
        let mut picked = Vec::with_capacity(self.paths.len());
        picked.resize_with(self.paths.len(), || None);
        let mut nested = Vec::new();
        Member::each_of(
            json,
            #[inline(always)]
            |key, value| {
                for (path, slot) in self.paths.iter().zip(&mut picked) {
                    if path == key {
                        *slot = Some(value.clone());
                    }
                }
                if let Member::Other(object @ Value::Map(_)) = value {
                    nested.push((key.to_owned(), object));
                }
            },
        )?;
        if !nested.is_empty() {
            let nested = Value::Map(nested);
            for (path, slot) in self.paths.iter().zip(&mut picked).filter(|it| it.1.is_none()) {
                *slot = member(&nested, path).cloned().map(Member::Other);
            }
        }
        Ok(picked)
    }
}

/// A key that itself has a dot in it goes before a nested one.
fn member<'a>(object: &'a Value, path: &str) -> Option<&'a Value> {
    let Value::Map(entries) = object else { return None };
    let get = |wanted: &str| entries.iter().rfind(|(key, _)| key == wanted).map(|(_, value)| value);
    get(path).or_else(|| {
        let (first, rest) = path.split_once('.')?;
        member(get(first)?, rest)
    })
}

#[cfg(test)]
mod tests {
    use squall_topology::Tuple;

    use super::*;

    #[test]
    fn a_decimal_that_a_float_would_round_is_text() {
        let json = r#"{"a": "\" 1234567890123456.78", "b": [1.5, -1234567890123456.78]}"#;
        let picked = Value::List(Members::new(["a", "b"]).pick(json).unwrap().to_values());
        assert_eq!(
            picked.to_string(),
            r#"["\" 1234567890123456.78",[1.5,"-1234567890123456.78"]]"#
        );
    }

    #[test]
    fn members_are_picked_by_name_and_by_path() {
        let members = Members::new(["a", "b.c", "b.d", "e", "none"]);
        let json = r#" {"a": 1, "b.c": "dotted", "b": {"c": 2, "d": [3]}, "e": "x\ny", "a": "z"}"#;
        let picked = Value::List(members.pick(json).unwrap().to_values());
        assert_eq!(picked.to_string(), r#"["z","dotted",[3],"x\ny",null]"#);
        for wrong in ["[1]", "", r#"{"a": 1,}"#, r#"{"a": 1} 2"#, r#"{"a": 1 "b": 2}"#] {
            assert!(members.pick(wrong).is_err(), "{wrong}");
        }
    }
}
