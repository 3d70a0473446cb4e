//! The built-in components that read and write files.

use squall_connectors::FileSpout;

use super::Builtin;
use crate::manifest::component::{Role, Slot};
use crate::manifest::reader::Section;
use crate::manifest::text::Text;

pub const BUILTINS: &[Builtin] = &[Builtin {
    name: "file",
    role: Role::Spout,
    about: "Reads a UTF-8 file, shared among its tasks, and ends with it",
    emits: "line",
    settings: &[("path", "The file, from the manifest's folder. Required")],
    add: file,
}];

fn file(with: &Section, slot: &mut Slot) -> Option<()> {
    let path = with.require("path")?.text()?;
    let mut spout = FileSpout::new(path.reveal_os()).on_failure(slot.on_failure);
    if let Text::Secret(name) = path {
        spout = spout.label(format!("the file that secret `{name}` names"));
    }
    slot.spout(move || spout.clone());
    Some(())
}
