//! The built-in components that read and write files.

use std::path::Path;

use squall_connectors::file::{FileSink, FileSpout, SinkFormat};
use squall_protocol::units::parse_size;

use super::Builtin;
use super::records::{
    self, ENCODING, FIELDS, FORMAT, HEADER, Kind, NUMBERS, SEPARATOR, SKIP_LINES,
};
use crate::manifest::common::duration;
use crate::manifest::component::{Role, Slot};
use crate::manifest::reader::{Item, Section};
use crate::manifest::text::Text;

pub const BUILTINS: &[Builtin] = &[
    Builtin {
        name: "file",
        role: Role::Spout,
        about: "Reads files, gzipped or not, shared among its tasks",
        emits: "line, or the fields in `fields`",
        settings: &[
            ("path", "A file or a glob, from the manifest's folder. Required"),
            ("follow", "true to go on reading as files grow, come and rotate. Default: it ends"),
            FORMAT,
            FIELDS,
            NUMBERS,
            SEPARATOR,
            HEADER,
            SKIP_LINES,
            ENCODING,
        ],
        add: spout,
    },
    Builtin {
        name: "file",
        role: Role::Bolt,
        about: "Writes a series of files, each of which appears once it has committed",
        emits: "nothing",
        settings: &[
            ("folder", "Where they appear. Every node must share it. Required"),
            ("format", "jsonl, csv or lines. Default: jsonl"),
            ("fields", "The fields to write, in order. Default: all"),
            SEPARATOR,
            ("gzip", "true to compress each file. Default: false"),
            ("roll_size", "Begins another file at this size. Default: 128MiB"),
            ("roll_after", "Begins another file at this age. Default: 1m"),
        ],
        add: sink,
    },
];

fn spout(with: &Section, slot: &mut Slot) -> Option<()> {
    let (format, encoding) = (records::format(with), records::encoding(with));
    let follow = with.flag("follow", false);
    let item = with.require("path")?;
    let path = item.text()?;
    let mut spout = FileSpout::new(path.reveal_os()).format(format?).on_failure(slot.on_failure);
    if let Some(encoding) = encoding? {
        spout = spout.encoding(encoding);
    }
    if follow? {
        spout = spout.follow();
    }
    match (path, &slot.folder) {
        (Text::Secret(name), _) => {
            spout = spout.label(format!("the file that secret `{name}` names"))
        }
        // An absolute path may lead somewhere only on the nodes.
        (Text::Plain(path), Some(folder)) if Path::new(&path).is_relative() => {
            if let Err(error) = spout.check_in(folder) {
                item.refuse::<()>(format!(
                    "cannot read {path:?} in the manifest's folder: {error:#}"
                ));
            }
        }
        _ => {}
    }
    slot.spout(move || spout.clone());
    Some(())
}

fn sink(with: &Section, slot: &mut Slot) -> Option<()> {
    let kind = records::kind(with, Kind::JsonLines);
    let separator = with.get("separator").map_or(Some(b','), records::separator);
    let fields = with.get("fields").map(Item::names);
    let gzip = with.get("gzip").and_then(Item::flag);
    let roll_size = with.get("roll_size").and_then(|item| item.parse(parse_size));
    let roll_after = with.get("roll_after").and_then(duration);
    let folder = with.require("folder")?.text()?;
    let mut sink = FileSink::new(folder.reveal_os()).format(match kind? {
        Kind::Lines => SinkFormat::Lines,
        Kind::JsonLines => SinkFormat::JsonLines,
        Kind::Csv => SinkFormat::Csv { separator: separator? },
    });
    if let Text::Secret(name) = folder {
        sink = sink.label(format!("the folder that secret `{name}` names"));
    }
    if let Some(fields) = fields {
        sink = sink.fields(fields?);
    }
    if gzip == Some(true) {
        sink = sink.gzip();
    }
    let sink = roll_size.into_iter().fold(sink, FileSink::roll_size);
    let sink = roll_after.into_iter().fold(sink, FileSink::roll_after);
    slot.bolt(move || sink.clone());
    Some(())
}
