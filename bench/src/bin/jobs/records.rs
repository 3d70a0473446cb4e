//! The jobs that read and write files, and that take requests.

use std::net::SocketAddr;

use squall::connectors::file::{Csv, FileSink, Format, SinkFormat};
use squall::connectors::http::HttpSpout;
use squall::prelude::*;

use crate::ends::{Numbers, Sink, Source};

const FIELDS: [&str; 5] = ["n", "time", "user", "page", "note"];

pub fn read_csv(path: &str) -> Topology {
    let spout = FileSpout::new(path).format(Format::Csv(Csv::new(FIELDS).numbers(["n"])));
    let mut job = Topology::new("read-csv");
    job.spout("rows", move || spout.clone());
    job.bolt("sum", Sink::default).shuffle("rows");
    job
}

/// Each row is a number, and then the `rest`.
pub fn write_csv(folder: &str, rows: u64, rest: [&str; 4]) -> Topology {
    let sink = FileSink::new(folder).format(SinkFormat::Csv { separator: b',' });
    let rest = rest.map(str::to_owned);
    let mut job = Topology::new("write-csv");
    job.spout("rows", move || {
        let [time, user, page, note] = rest.clone();
        let emit = move |n, out: &mut SpoutOutput| out.emit(n, (n, &time, &user, &page, &note));
        Source(Numbers::new(rows), emit)
    })
    .stream_fields("default", &FIELDS);
    job.bolt("out", move || sink.clone()).shuffle("rows");
    job
}

pub fn ingest(address: SocketAddr, token: &str) -> Topology {
    let spout = HttpSpout::new(address, token);
    let mut job = Topology::new("ingest");
    job.spout("lines", move || spout.clone());
    job.bolt("sum", SumLines::default).shuffle("lines");
    job
}

/// Adds up the numbers that open the lines.
#[derive(Default)]
struct SumLines(Sink);

impl Bolt for SumLines {
    type Input<'a> = Row<'a>;

    fn execute(&mut self, row: Row, _: &mut Output) -> Result<()> {
        let line: &str = row.field_at(0)?;
        self.0.add(line.split(',').next().unwrap_or_default().parse()?);
        Ok(())
    }

    fn cleanup(&mut self) {
        self.0.print();
    }
}
