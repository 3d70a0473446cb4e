//! Values as JSON. Bytes are base64 text; `NaN` and `Infinity` are written bare, as Python does.

use std::fmt::{self, Display, Formatter};
use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};

use super::parse::write_text;
use super::{ToValue, Value, ValueRef};

impl ValueRef<'_> {
    pub fn write_json(self, out: &mut impl Write) -> io::Result<()> {
        match self {
            Self::Null => out.write_all(b"null"),
            Self::Bool(flag) => Ok(serde_json::to_writer(out, &flag)?),
            Self::Int(int) => Ok(serde_json::to_writer(out, &int)?),
            Self::BigInt(digits) => out.write_all(digits.as_bytes()),
            Self::Float(float) if float.is_nan() => out.write_all(b"NaN"),
            Self::Float(f64::INFINITY) => out.write_all(b"Infinity"),
            Self::Float(f64::NEG_INFINITY) => out.write_all(b"-Infinity"),
            Self::Float(float) => Ok(serde_json::to_writer(out, &float)?),
            Self::Text(text) => write_text(text, out),
            Self::Bytes(bytes) => write!(out, "\"{}\"", BASE64_STANDARD.encode(bytes)),
            Self::List(items) => {
                out.write_all(b"[")?;
                for (index, item) in items.enumerate() {
                    out.write_all(if index == 0 { b"" } else { b"," })?;
                    item.write_json(out)?;
                }
                out.write_all(b"]")
            }
            Self::Map(entries) => Self::write_json_object(entries, out),
        }
    }

    pub fn write_json_object<'k, 'v>(
        entries: impl Iterator<Item = (&'k str, ValueRef<'v>)>,
        out: &mut impl Write,
    ) -> io::Result<()> {
        out.write_all(b"{")?;
        for (index, (key, value)) in entries.enumerate() {
            out.write_all(if index == 0 { b"" } else { b"," })?;
            write_text(key, out)?;
            out.write_all(b":")?;
            value.write_json(out)?;
        }
        out.write_all(b"}")
    }
}

impl Display for ValueRef<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut json = Vec::new();
        self.write_json(&mut json).map_err(|_| fmt::Error)?;
        f.write_str(&String::from_utf8_lossy(&json))
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.cell().view(|value| value.fmt(f))
    }
}
