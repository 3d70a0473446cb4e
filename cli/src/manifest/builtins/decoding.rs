//! The settings that say what a spout makes of an outside system's records.

use squall_connectors::source::{Decoding, Format};

use super::Setting;
use crate::manifest::component::Slot;
use crate::manifest::reader::{Item, Section};

pub const DECODED: &str = "value, or the members in `fields`; then those in `metadata`";
pub const FORMAT: Setting =
    ("format", "text, bytes or json. Default: json if `fields` is given, or text");
pub const FIELDS: Setting = ("fields", "The JSON members to emit, such as [id, user.name]");

/// Reads `format`, `fields` and `metadata`.
pub fn decoding(with: &Section, slot: &Slot) -> Option<Decoding> {
    let details = with.get("metadata").map_or(Some(Vec::new()), Item::names);
    let formats = [("text", Some(Format::Text)), ("bytes", Some(Format::Bytes)), ("json", None)];
    let named = with.get("format").map(|item| item.choice(&formats));
    let format = match (named, with.get("fields")) {
        (None, None) => (!with.misspells("fields")).then_some(Format::Text),
        (Some(Some(Some(whole))), None) => Some(whole),
        (Some(Some(Some(_))), Some(fields)) => fields.refuse("this is for `format: json`"),
        (Some(None), _) => None,
        (Some(Some(None)) | None, _) => Some(Format::json(with.require("fields")?.names()?)),
    };
    Some(Decoding::new(format?).details(details?).on_failure(slot.on_failure))
}
