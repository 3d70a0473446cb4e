//! Text with a tuple's fields in it, such as the key `campaign:{id}`.

use anyhow::Context;
use squall_topology::{Result, Row, Streams, ValueRef};

use crate::columns::{Columns, append};

const WHOLE_TUPLE: &str = "*";

/// `{name}` is that field: text and bytes as they are, and any other value as JSON. `{*}` is the
/// whole tuple as a JSON object, and `{{name}}` is the text `{name}`.
#[derive(Clone, Debug, PartialEq)]
pub struct Template(Vec<Piece>);

#[derive(Clone, Debug, PartialEq)]
enum Piece {
    Text(String),
    /// With its place among [`Template::fields`].
    Field(String, usize),
}

impl Template {
    pub fn new(mut text: &str) -> Self {
        let (mut pieces, mut literal, mut names) = (Vec::new(), String::new(), Vec::new());
        while let Some(open) = text.find('{') {
            literal += &text[..open];
            text = &text[open..];
            if let Some((name, rest)) = between(text, "{{", "}}") {
                literal += &format!("{{{name}}}");
                text = rest;
            } else if let Some((name, rest)) = between(text, "{", "}") {
                let place = names.iter().position(|known| *known == name).unwrap_or(names.len());
                names.extend((place == names.len() && name != WHOLE_TUPLE).then_some(name));
                pieces.push(Piece::Text(std::mem::take(&mut literal)));
                pieces.push(Piece::Field(name.into(), place));
                text = rest;
            } else {
                literal.push('{');
                text = &text[1..];
            }
        }
        pieces.push(Piece::Text(literal + text));
        pieces.retain(|piece| !matches!(piece, Piece::Text(text) if text.is_empty()));
        Self(pieces)
    }

    /// Text that is never searched for fields, such as a secret.
    pub fn literal(text: impl Into<String>) -> Self {
        Self(vec![Piece::Text(text.into())])
    }

    /// Those that it names, each once.
    pub fn fields(&self) -> Vec<&str> {
        let mut names = Vec::new();
        for piece in &self.0 {
            match piece {
                Piece::Field(name, place) if name != WHOLE_TUPLE && *place == names.len() => {
                    names.push(name.as_str())
                }
                _ => {}
            }
        }
        names
    }

    pub fn has_whole_tuple(&self) -> bool {
        self.0.iter().any(|piece| matches!(piece, Piece::Field(name, _) if name == WHOLE_TUPLE))
    }

    /// Refuses a topology in which an input lacks one of the fields.
    pub fn check(&self, streams: &Streams) -> Result<()> {
        Columns::new(self.fields()).check(streams)
    }

    /// Appends to `out`. A null is an error.
    #[inline]
    pub fn render(&self, row: Row, out: &mut Vec<u8>) -> Result<()> {
        self.render_with(out, |name, _, out| match name {
            WHOLE_TUPLE => Ok(ValueRef::write_json_object(row.entries(), out)?),
            _ => write(name, row.field(name)?, out),
        })
    }

    /// As [`Self::render`], from the values of [`Self::fields`].
    pub fn render_values<'v, Values: Iterator<Item = ValueRef<'v>>>(
        &self,
        values: impl Fn() -> Values,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        self.render_with(out, |name, place, out| {
            write(name, values().nth(place).with_context(|| format!("no field `{name}`"))?, out)
        })
    }

    #[inline]
    fn render_with(
        &self,
        out: &mut Vec<u8>,
        field: impl Fn(&str, usize, &mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        for piece in &self.0 {
            match piece {
                Piece::Text(text) => out.extend_from_slice(text.as_bytes()),
                Piece::Field(name, place) => field(name, *place, out)?,
            }
        }
        Ok(())
    }
}

impl From<&str> for Template {
    fn from(text: &str) -> Self {
        Self::new(text)
    }
}

/// The name that `text` starts with, and what follows it. Quotes mean JSON, and not a name.
fn between<'a>(text: &'a str, open: &str, close: &str) -> Option<(&'a str, &'a str)> {
    let found = text.strip_prefix(open)?.split_once(close);
    found.filter(|(name, _)| !name.is_empty() && !name.contains(['{', '}', '"']))
}

#[inline]
fn write(name: &str, value: ValueRef, out: &mut Vec<u8>) -> Result<()> {
    append(value, out)?.map(drop).with_context(|| format!("field `{name}` is null"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(text: &str, values: &[ValueRef]) -> Result<String> {
        let mut out = Vec::new();
        Template::new(text).render_values(|| values.iter().copied(), &mut out)?;
        Ok(String::from_utf8(out)?)
    }

    #[test]
    fn only_a_name_in_single_braces_is_a_field() {
        let values = [ValueRef::Text("{b}"), ValueRef::Int(7)];
        assert_eq!(render("x:{a}:{b c}:{a}", &values).unwrap(), "x:{b}:7:{b}");
        assert_eq!(render("{{tag}}{}{", &[]).unwrap(), "{tag}{}{");
        assert_eq!(render(r#"{"k": {"n": {a}}}"#, &values[1..]).unwrap(), r#"{"k": {"n": 7}}"#);
        assert_eq!(render("{a}", &[ValueRef::Null]).unwrap_err().to_string(), "field `a` is null");
    }
}
