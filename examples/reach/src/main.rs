//! A link's reach: how many different people follow someone who shared it.
//!
//! ```sh
//! squall submit examples/reach --wait-ready 1m -- "$PWD/examples/reach/events.txt"
//! squall drpc reach example.com/storms
//! ```

use std::collections::BTreeSet;

use squall::bail;
use squall::flow::{Stream, Table, count, fold};
use squall::prelude::*;

#[derive(Tuple)]
struct Line<'a> {
    line: &'a str,
}

/// As in "ann follows bob", or "bob shared example.com".
#[derive(Tuple)]
struct Event<'a> {
    person: &'a str,
    verb: &'a str,
    object: &'a str,
}

/// A link or a person that a request has come to.
#[derive(Tuple)]
struct Visit<'a> {
    request: i64,
    object: &'a str,
}

#[derive(Tuple)]
struct Reached {
    request: i64,
}

type People = BTreeSet<String>;

/// For each object, who has done that to it.
fn people_who(verb: &'static str, events: Stream<Event<'static>>) -> Table<People> {
    let people = fold::<Event, People>(
        |people, it| _ = people.insert(it.person.to_owned()),
        |people, others| people.extend(others.iter().cloned()),
    );
    let events = events.filter(move |it| it.verb == verb).named(&format!("only-{verb}"));
    events.group_by(&["object"]).parallelism(2).aggregate(verb, people)
}

fn fan_out(visits: Stream<Visit<'static>>, table: &Table<People>) -> Stream<Visit<'static>> {
    visits.group_by(&["object"]).query::<Visit, _>(table, |it, people, out| {
        for object in people.into_iter().flatten() {
            out.emit(Visit { request: it.request, object });
        }
        Ok(())
    })
}

fn main() -> ExitCode {
    let Some(file) = std::env::args().nth(1) else {
        eprintln!("usage: reach FILE, of lines like `ann follows bob` and `bob shared URL`");
        return ExitCode::from(2);
    };
    let flow = Flow::new(Topology::new("reach"));
    flow.topology().guarantee(Guarantee::ExactlyOnce);
    let (shares, follows) = flow
        .spout::<Line, _>("lines", move || FileSpout::new(&file))
        .flat_map::<Event>(|it, out| {
            if let [person, verb, object] = Vec::from_iter(words(it.line))[..] {
                out.emit(Event { person, verb, object });
            }
        })
        .named("parse")
        .fork();
    let (sharers, followers) = (people_who("shared", shares), people_who("follows", follows));

    let function = flow.function("reach");
    let links = function.requests().try_flat_map::<Visit>(|it, out| {
        if it.args.is_empty() {
            bail!("name a link");
        }
        out.emit(Visit { request: it.request, object: it.args });
        Ok(())
    });
    fan_out(fan_out(links.named("links"), &sharers), &followers)
        .group_by(&["request", "object"])
        .gather::<Reached, _>(&function, "distinct", count(), |it, out| {
            it.key_at(0).map(|request| out.emit(Reached { request }))
        })
        .group_by(&["request"])
        .gather::<Reached, _>(&function, "total", count(), |it, out| {
            out.answer(it.value);
            Ok(())
        })
        .end();
    squall::run(flow.into_topology())
}
