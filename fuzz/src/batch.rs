//! Batches. An input's first byte gives the width.

use std::hint::black_box;

use squall_topology::Value;
use squall_topology::engine::Batch;

const MAX_WIDTH: usize = 6;

pub fn run(input: &[u8]) -> bool {
    let Some((&width, bytes)) = input.split_first() else { return false };
    let width = usize::from(width) % MAX_WIDTH + 1;
    // Workers refill batches, so nothing that one held or refused before may show.
    let mut batch = Batch::of_rows(width, &[&rows()[0][..width]]);
    _ = batch.decode(&bytes[..bytes.len() / 2], width);
    if batch.decode(bytes, width).is_err() {
        return false;
    }
    let names = vec!["field".to_owned(); width];
    let rows: Vec<_> = (0..batch.rows()).map(|index| batch.row(&names, index)).collect();
    let passed_on = Batch::of_rows(width, &rows);
    for (index, row) in rows.iter().enumerate() {
        row.values().for_each(|value| drop(black_box(value.to_value())));
        assert_eq!(passed_on.row(&names, index).to_string(), row.to_string());
    }
    let mut pieces = Vec::new();
    batch.encode(&mut pieces);
    assert_eq!(pieces.concat(), bytes);
    true
}

/// A column of each kind.
fn rows() -> [[Value; MAX_WIDTH]; 2] {
    let list = Value::List(vec![Value::Null, true.into(), 2.5.into(), Value::Bytes(vec![0, 255])]);
    let map = Value::Map(vec![("big".into(), Value::BigInt("9".repeat(20))), ("in".into(), list)]);
    [
        ["rain".into(), map, 1.into(), 0.5.into(), Value::Bytes(vec![1, 2]), 7.into()],
        ["雨".into(), Value::Null, (-1).into(), f64::NAN.into(), Value::Bytes(vec![]), "a".into()],
    ]
}

pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |width: usize| {
        let mut pieces = vec![vec![width as u8 - 1]];
        Batch::of_rows(width, &rows().each_ref().map(|row| &row[..width])).encode(&mut pieces);
        pieces.concat()
    };
    (1..=MAX_WIDTH).map(seed).flat_map(|untracked| [tracked(&untracked), untracked]).collect()
}

/// Gives each of the two rows a message of its own.
fn tracked(untracked: &[u8]) -> Vec<u8> {
    const SPANS_AT: usize = 1 + 8 + 4;
    let spans: [u32; 9] = [32, 5, 0, 0, 1, 6, 0, 1, 2];
    let spans = spans.map(u32::to_le_bytes);
    [&untracked[..SPANS_AT], spans.as_flattened(), &untracked[SPANS_AT + 4..]].concat()
}
