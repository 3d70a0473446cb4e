//! Reads JSON as Python and JavaScript write it, and loses nothing: integers of any size, `NaN`
//! and `Infinity`, `1.0` apart from `1`, the order of keys, and halves of surrogate pairs.
//!
//! UTF-8 cannot hold such a half, so text carries it as [`ESCAPE`] and a private-use character,
//! which [`write_text`] turns back.

use std::borrow::Cow;
use std::io::{self, Write};

use wide::u8x16;

use super::{Cell, MAX_DEPTH, ToValue, Value};

/// A noncharacter, which Unicode sets aside for a program's inner use. Doubled, it is itself.
const ESCAPE: char = '\u{fdd0}';
/// From the surrogates to the private-use characters that follow them.
const SHIFT: u32 = 0x800;
/// A value takes many times the room of its shortest JSON.
const MAX_VALUES: usize = 4_000_000;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not valid JSON: {0}")]
pub struct InvalidJson(String);

impl Value {
    pub fn from_json(json: &str) -> Result<Self, InvalidJson> {
        let mut parser = Parser { rest: json, values: 0 };
        let value = parser.value(0)?;
        parser.end().map(|()| value)
    }
}

/// The value of a member of a JSON object. Text without escapes is not copied.
#[derive(Clone, Debug, PartialEq)]
pub enum Member<'a> {
    Text(Cow<'a, str>),
    Other(Value),
}

impl<'a> Member<'a> {
    /// Shows `each` the members of an object in turn, without building the object.
    #[inline]
    pub fn each_of(json: &'a str, mut each: impl FnMut(&str, Self)) -> Result<(), InvalidJson> {
        let mut parser = Parser { rest: json.trim_ascii_start(), values: 0 };
        if !parser.rest.starts_with('{') {
            return Err(expected("a JSON object"));
        }
        parser.items('}', |parser| {
            let key = parser.key()?;
            parser.skip_space();
            match parser.plain_text() {
                Some(text) => each(&key, Self::Text(Cow::Borrowed(text))),
                None => each(&key, parser.member()?),
            }
            Ok(())
        })?;
        parser.end()
    }
}

impl ToValue for Member<'_> {
    #[inline]
    fn cell(&self) -> Cell<'_> {
        match self {
            Self::Text(text) => text.cell(),
            Self::Other(value) => value.cell(),
        }
    }
}

/// Leaves out the position, so that `squall errors` counts like mistakes together.
fn expected(what: &str) -> InvalidJson {
    InvalidJson(format!("expected {what}"))
}

struct Parser<'a> {
    rest: &'a str,
    values: usize,
}

impl<'a> Parser<'a> {
    fn value(&mut self, depth: usize) -> Result<Value, InvalidJson> {
        self.values += 1;
        if self.values > MAX_VALUES {
            return Err(expected(&format!("at most {MAX_VALUES} values")));
        }
        self.skip_space();
        match self.rest.bytes().next() {
            Some(b'"') => self.text().map(|text| Value::Text(text.into_owned())),
            Some(b'[' | b'{') if depth == MAX_DEPTH => {
                Err(expected(&format!("values nested at most {MAX_DEPTH} deep")))
            }
            Some(b'[') => self.items(']', |parser| parser.value(depth + 1)).map(Value::List),
            Some(b'{') => self.items('}', |parser| parser.entry(depth + 1)).map(Value::Map),
            _ => self.bare_word(),
        }
    }

    #[inline(always)]
    fn items<T>(
        &mut self,
        close: char,
        mut item: impl FnMut(&mut Self) -> Result<T, InvalidJson>,
    ) -> Result<Vec<T>, InvalidJson> {
        self.take(1);
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() && !self.eat(',') {
                return Err(expected(&format!("`,` or `{close}`")));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    #[inline(never)]
    fn member(&mut self) -> Result<Member<'a>, InvalidJson> {
        match self.rest.starts_with('"') {
            true => self.any_text().map(Member::Text),
            false => self.value(1).map(Member::Other),
        }
    }

    fn entry(&mut self, depth: usize) -> Result<(String, Value), InvalidJson> {
        Ok((self.key()?.into_owned(), self.value(depth)?))
    }

    #[inline(always)]
    fn key(&mut self) -> Result<Cow<'a, str>, InvalidJson> {
        self.skip_space();
        if !self.rest.starts_with('"') {
            return Err(expected("a key in double quotes"));
        }
        let key = self.text()?;
        if self.eat(':') { Ok(key) } else { Err(expected("`:`")) }
    }

    fn end(&mut self) -> Result<(), InvalidJson> {
        self.skip_space();
        if self.rest.is_empty() { Ok(()) } else { Err(expected("nothing more")) }
    }

    fn bare_word(&mut self) -> Result<Value, InvalidJson> {
        let in_word = |byte: &u8| matches!(byte, b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' | b'+' | b'-' | b'.');
        let word = self.take(self.rest.bytes().take_while(in_word).count());
        Ok(match word {
            "null" => Value::Null,
            "true" => Value::Bool(true),
            "false" => Value::Bool(false),
            "NaN" => Value::Float(f64::NAN),
            "Infinity" => Value::Float(f64::INFINITY),
            "-Infinity" => Value::Float(f64::NEG_INFINITY),
            _ => number(word).ok_or_else(|| expected("a value"))?,
        })
    }

    #[inline(always)]
    fn text(&mut self) -> Result<Cow<'a, str>, InvalidJson> {
        match self.plain_text() {
            Some(text) => Ok(Cow::Borrowed(text)),
            None => self.any_text(),
        }
    }

    /// Takes the text that comes next, if it is plain.
    #[inline(always)]
    fn plain_text(&mut self) -> Option<&'a str> {
        let inside = self.rest.strip_prefix('"')?;
        let (text, rest) = inside.split_at(plain_length(inside.as_bytes())?);
        self.rest = rest.strip_prefix('"')?;
        Some(text)
    }

    #[inline(never)]
    fn any_text(&mut self) -> Result<Cow<'a, str>, InvalidJson> {
        self.take(1);
        let mut text = String::new();
        loop {
            let stop = memchr::memchr2(b'"', b'\\', self.rest.as_bytes());
            let run = self.take(stop.ok_or_else(|| expected("a closing `\"`"))?);
            let is_last = self.take(1) == "\"";
            if has_escape(run) {
                run.chars().for_each(|c| push(&mut text, c.into()));
            } else if is_last && text.is_empty() {
                return Ok(Cow::Borrowed(run));
            } else {
                text += run;
            }
            if is_last {
                return Ok(Cow::Owned(text));
            }
            push(&mut text, self.escaped().ok_or_else(|| expected("an escape after `\\`"))?);
        }
    }

    /// The code point after a backslash.
    fn escaped(&mut self) -> Option<u32> {
        let letter = self.rest.bytes().next()?;
        if letter != b'u' {
            let known = b"\"\\/bfnrt".iter().position(|&known| known == letter)?;
            self.take(1);
            return Some(b"\"\\/\x08\x0c\n\r\t"[known].into());
        }
        let first = hex(self.rest.get(1..5)?)?;
        self.take(5);
        match (first, self.rest.strip_prefix("\\u").and_then(|rest| hex(rest.get(..4)?))) {
            (0xd800..0xdc00, Some(second @ 0xdc00..0xe000)) => {
                self.take(6);
                Some(0x10000 + ((first - 0xd800) << 10) + (second - 0xdc00))
            }
            _ => Some(first),
        }
    }

    #[inline(always)]
    fn eat(&mut self, wanted: char) -> bool {
        let rest = self.rest.strip_prefix(wanted).or_else(|| {
            self.skip_space();
            self.rest.strip_prefix(wanted)
        });
        rest.map(|rest| self.rest = rest).is_some()
    }

    #[inline]
    fn skip_space(&mut self) {
        if self.rest.as_bytes().first().is_some_and(|&byte| byte <= b' ') {
            self.rest = self.rest.trim_ascii_start();
        }
    }

    #[inline]
    fn take(&mut self, bytes: usize) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(bytes);
        taken
    }
}

/// Where the closing quote is, if only ASCII without escapes comes before it. Most texts are too
/// short for `memchr` to repay its call.
#[inline(always)]
fn plain_length(bytes: &[u8]) -> Option<usize> {
    let stop = 'found: {
        let (lanes, rest) = bytes.as_chunks();
        for (index, lane) in lanes.iter().map(|&lane| u8x16::from_array(lane)).enumerate() {
            let equals = |byte| lane.simd_eq(u8x16::splat(byte));
            let stops = (equals(b'"') | equals(b'\\') | lane).to_bitmask();
            if stops != 0 {
                break 'found index * size_of::<u8x16>() + stops.trailing_zeros() as usize;
            }
        }
        let is_stop = |byte: &u8| matches!(byte, b'"' | b'\\' | 0x80..);
        bytes.len() - rest.len() + rest.iter().position(is_stop)?
    };
    (bytes[stop] == b'"').then_some(stop)
}

fn number(word: &str) -> Option<Value> {
    let unsigned = word.strip_prefix('-').unwrap_or(word);
    let digits = unsigned.bytes().take_while(u8::is_ascii_digit).count();
    match unsigned.as_bytes().split_at(digits) {
        ([] | [b'0', _, ..], _) => None,
        (_, []) => Some(word.parse().map_or_else(|_| Value::BigInt(word.to_owned()), Value::Int)),
        (_, [b'.', b'0'..=b'9', ..] | [b'e' | b'E', ..]) => word.parse().ok().map(Value::Float),
        _ => None,
    }
}

fn hex(digits: &str) -> Option<u32> {
    digits.chars().try_fold(0, |sum, digit| Some(sum << 4 | digit.to_digit(16)?))
}

fn has_escape(text: &str) -> bool {
    !text.is_ascii() && text.contains(ESCAPE)
}

fn push(text: &mut String, code_point: u32) {
    match char::from_u32(code_point) {
        Some(ESCAPE) => text.extend([ESCAPE, ESCAPE]),
        Some(c) => text.push(c),
        None => text.extend([ESCAPE].into_iter().chain(char::from_u32(code_point + SHIFT))),
    }
}

/// Writes text as a JSON string.
pub(super) fn write_text(text: &str, out: &mut impl Write) -> io::Result<()> {
    if !has_escape(text) {
        return Ok(serde_json::to_writer(out, text)?);
    }
    let quoted = serde_json::to_string(text)?;
    let mut chars = quoted.chars().peekable();
    while let Some(c) = chars.next() {
        match chars.next_if(|next| c == ESCAPE && matches!(*next, ESCAPE | '\u{e000}'..'\u{e800}'))
        {
            None | Some(ESCAPE) => write!(out, "{c}")?,
            Some(shifted) => write!(out, "\\u{:x}", u32::from(shifted) - SHIFT)?,
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_is_written_as_it_was_read() {
        let samples = [
            "[1,1.0,-0.0,0.1,5e-324,NaN,Infinity,-Infinity,null,true,false]",
            "[9223372036854775807,9223372036854775808,-123456789012345678901234567890]",
            r#"{"z":{"b":[],"a":{}},"a":1,"a":2}"#,
            r#"["\"\\\n\u0000","雨🌧","\ud800","\udc00\ud800x",{"\udfff":0}]"#,
            "[\"\u{fdd0}\u{e000}\",\"\u{fdd0}\\ud800\u{fdd0}\"]",
        ];
        for json in samples {
            assert_eq!(Value::from_json(json).unwrap().to_string(), json);
        }
        assert_eq!(Value::from_json(" \"\\ud83c\\udf27\\/\"\r\n"), Ok("🌧/".into()));
    }

    #[test]
    fn text_ends_at_its_quote_wherever_that_falls() {
        for length in 0..80 {
            for inner in ["", "\"", "\\", "é", "\u{7f}", "!#[]"] {
                let text = format!("{}{inner}y", "x".repeat(length));
                let list = Value::List(vec![text.into(), "and some more".into()]);
                assert_eq!(Value::from_json(&list.to_string()), Ok(list));
            }
        }
    }

    #[test]
    fn what_is_not_json_is_refused() {
        let deep = "[".repeat(100_000);
        let wrong =
            ["", "[1,]", "[,1]", "[1 2]", "{a:1}", "{\"a\" 1}", "01", "1.", "+1", "nan", "1 1"];
        for json in wrong.into_iter().chain(["\"", "\"\\", "\"\\雨\"", "\"\\u12雨\"", &deep]) {
            assert!(Value::from_json(json).is_err(), "{json:.20}");
        }
    }
}
