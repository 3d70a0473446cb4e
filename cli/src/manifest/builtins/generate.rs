//! The built-in component `generate`.

use squall_connectors::Generate;

use super::Builtin;
use crate::manifest::component::{Role, Slot};
use crate::manifest::reader::{Item, Section, all};
use crate::manifest::text::Text;

pub const BUILTINS: &[Builtin] = &[Builtin {
    name: "generate",
    role: Role::Spout,
    about: "Emits numbered tuples at a steady rate",
    emits: "n, due (microseconds since 1970), and line if `lines` is given",
    settings: &[
        ("rate", "Tuples a second, over all tasks. Default: 10"),
        ("count", "End after this many. Default: never"),
        ("lines", "Texts to emit in turn"),
    ],
    add: generate,
}];

fn generate(with: &Section, slot: &mut Slot) -> Option<()> {
    let rate = with.get("rate").map_or(Some(10.0), |item| {
        let rate = item.word()?.trim().parse().ok().filter(|rate| (1e-6..=1e12).contains(rate));
        rate.or_else(|| item.expected("a number of tuples a second, such as 0.5 or 1000"))
    });
    let count = with.get("count").map_or(Some(u64::MAX), |item| item.integer(0..=i64::MAX as u64));
    let lines =
        with.get("lines").map_or(Some(Vec::new()), |item| all(item.list("[a, b]")?, Item::text));
    let spout = Generate::per_second(rate?).count(count?).lines(lines?.iter().map(Text::reveal));
    let spout = spout.on_failure(slot.on_failure);
    slot.spout(move || spout.clone());
    Some(())
}
