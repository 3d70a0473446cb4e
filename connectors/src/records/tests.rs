use std::io::Write;

use flate2::write::GzEncoder;
use squall_topology::{Tuple, Value};

use super::decoder::Decoded;
use super::*;

const MAX: usize = 2 << 20;

/// Each record as JSON, or as `NUMBER: problem`, reading each part with a reader of its own.
fn read_parts(contents: &[u8], reading: &Reading, parts: u64) -> Result<Vec<String>> {
    let (mut seen, mut scratch) = (Vec::new(), Scratch::default());
    for part in 0..parts {
        let Some(mut document) = Document::open(Arc::new(contents.to_vec()), reading, false)?
        else {
            continue;
        };
        let edge =
            |part| if part == parts { u64::MAX } else { contents.len() as u64 * part / parts };
        document.reader.turn_to(edge(part)..edge(part + 1))?;
        while let Some((offset, record)) = document.reader.next()? {
            let decoded = record.map_err(|flaw| flaw.problem);
            match decoded.and_then(|text| document.decoder.decode(text, &mut scratch)) {
                Ok(Some(Decoded::Line(line))) => seen.push(line.to_owned()),
                Ok(Some(Decoded::Members(it))) => {
                    seen.push(Value::List(it.to_values()).to_string())
                }
                Ok(Some(Decoded::Fields(it))) => seen.push(Value::List(it.to_values()).to_string()),
                Ok(None) => {}
                Err(problem) => seen.push(format!("{}: {problem}", document.line_number(offset)?)),
            }
        }
    }
    Ok(seen)
}

fn reading(format: Format) -> Reading {
    Reading { format, encoding: None, max_record_bytes: MAX }
}

/// The same however many parts it is read in.
#[track_caller]
fn read(contents: impl AsRef<[u8]>, reading: &Reading) -> Vec<String> {
    let contents = contents.as_ref();
    let whole = read_parts(contents, reading, 1).unwrap();
    for parts in [2, 7, contents.len().clamp(1, 60) as u64]
        .into_iter()
        .filter(|&parts| parts < 8 || contents.len() < 1_000)
    {
        assert!(read_parts(contents, reading, parts).unwrap() == whole, "in {parts} parts");
    }
    whole
}

#[track_caller]
fn refusal(contents: impl AsRef<[u8]>, reading: &Reading) -> String {
    format!("{:#}", read_parts(contents.as_ref(), reading, 1).unwrap_err())
}

#[track_caller]
fn assert_starts(seen: &[String], expected: &[&str]) {
    let alike = seen.iter().zip(expected).all(|(seen, start)| seen.starts_with(start));
    assert!(alike && seen.len() == expected.len(), "{seen:#?}");
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).and_then(|()| encoder.finish()).unwrap()
}

fn utf16(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(order).collect()
}

/// The ways in which a file with these lines may be saved.
fn savings(lines: &[&str]) -> Vec<Vec<u8>> {
    let windows = format!("\u{feff}{}\r\n", lines.join("\r\n"));
    let (first, second) = windows.as_bytes().split_at(10);
    vec![
        lines.join("\n").into(),
        (lines.join("\n") + "\n").into(),
        (lines.join("\r") + "\r").into(),
        utf16(&windows, u16::to_le_bytes),
        gzip(utf16(&windows, u16::to_be_bytes)),
        [gzip(first), gzip(second)].concat(),
        windows.into(),
    ]
}

#[test]
fn lines_are_the_same_however_the_file_was_saved() {
    let lines = ["one", "", "暴风雨 来了", "\"a", "last"];
    for saved in savings(&lines) {
        assert_eq!(read(saved, &reading(Format::Lines)), lines);
    }
    for empty in ["", "\u{feff}"] {
        assert!(read(empty, &reading(Format::Lines)).is_empty());
    }
}

#[test]
fn lines_may_cross_blocks_and_outgrow_them() {
    let mut lines: Vec<_> = (0..3_000).map(|n| format!("{n}{}", "雨".repeat(n % 90))).collect();
    lines.insert(1_000, "雨".repeat(400_000));
    assert!(read(lines.join("\r\n"), &reading(Format::Lines)) == lines);
    // Some read must end between a CR and its LF.
    assert_eq!(read(format!("x{}", "\r\n".repeat(3_000)), &reading(Format::Lines)).len(), 3_000);
}

#[test]
fn a_line_that_cannot_be_text_is_named_and_the_rest_is_read() {
    let contents = [b"a\ncaf\xe9\nb\n", &[b'x'; 2 * MAX][..], b"\r\nc\n\xff"].concat();
    let expected = ["a", "2: is not UTF-8", "b", "4: is longer", "c", "6: is not UTF-8"];
    assert_starts(&read(contents, &reading(Format::Lines)), &expected);
}

#[test]
fn another_encoding_is_refused_until_it_is_named() {
    let named = |name: &str| Reading { encoding: name.parse().ok(), ..reading(Format::Lines) };
    for (name, order) in
        [("utf-16le", u16::to_le_bytes as fn(_) -> _), ("utf-16be", u16::to_be_bytes)]
    {
        let contents = utf16("plain\nwords\n", order);
        assert!(refusal(&contents, &named("")).contains(&format!("`encoding: {name}`")));
        assert_eq!(read(contents, &named(name)), ["plain", "words"]);
    }
    assert!(read(b"caf\xe9", &named(""))[0].contains("set `encoding`"));
    assert_eq!(read(b"caf\xe9 \x80", &named("windows-1252")), ["café €"]);
    assert_eq!(read("\u{feff}café", &named("windows-1252")), ["café"]);
    assert_eq!(read("a\0b", &named("utf-8")), ["a\0b"]);
    assert_starts(&read(b"\x89\x4a\n\x89\n", &named("shift_jis")), &["雨", "2: is not Shift_JIS"]);
}

#[test]
fn gzip_that_is_cut_short_is_an_error() {
    let whole = gzip((0..5_000).map(|n| format!("{n}\n")).collect::<String>());
    for length in [12, whole.len() / 2, whole.len() - 1] {
        assert!(refusal(&whole[..length], &reading(Format::Lines)).contains("cut short"));
    }
}

#[test]
fn json_lines_are_the_same_however_the_file_was_saved() {
    let reading = reading(Format::json_lines(["id", "user.name"]));
    for saved in savings(&[r#"{"id": 1, "user": {"name": "雨"}}"#, "", "  ", "[2]", r#"{"id": 3}"#])
    {
        assert_starts(&read(saved, &reading), &[r#"[1,"雨"]"#, "4: is not valid JSON", "[3,null]"]);
    }
}

#[test]
fn csv_is_the_same_however_the_file_was_saved() {
    let reading = reading(Format::Csv(Csv::new(["note", "id", "price"]).numbers(["price"])));
    let lines = [
        "",
        "\"id\", price ,skipped,note",
        "007,1.5,,\"a, \"\"b\"\"\n2,2,,not a row\"",
        ",,,",
        "",
        "\"8\",\" -2\",x,5\" nail",
        "9,,,\"\"",
    ];
    let expected =
        [r#"["a, \"b\"\n2,2,,not a row","007",1.5]"#, r#"["5\" nail","8",-2]"#, r#"["","9",null]"#];
    for saved in savings(&lines) {
        assert_eq!(read(saved, &reading), expected);
    }
}

#[test]
fn csv_is_read_as_the_csv_crate_writes_it() {
    let pieces = ["", "a", ",", "\"", "\n", "\r\n", "\r", " ", "雨", "longer than a word"];
    let field = |n: usize| [n, n / 10, n / 100].map(|n| pieces[n % 10]).concat();
    let mut writer = ::csv::Writer::from_writer(Vec::new());
    let mut expected = Vec::new();
    for n in 0..1_000 {
        let row = [field(n), n.to_string(), field(n * 7 + 3)];
        writer.write_record(&row).unwrap();
        expected.push(Value::List(row.map(Value::Text).into()).to_string());
    }
    let csv = Csv::new(["a", "b", "c"]).header(false).separator(b',');
    assert_eq!(read(writer.into_inner().unwrap(), &reading(Format::Csv(csv))), expected);
}

#[test]
fn a_wrong_row_is_named_and_takes_no_other_along() {
    let reading = reading(Format::Csv(Csv::new(["a", "b"]).numbers(["b"])));
    let contents =
        b"a,b\nx,1,5\nx\n\"open,1\n\"x\",2\n\"x\"y,1\nx,\"1,5\"\n\"\xe9\nx\",1\n\"never,1\nx,3";
    let expected = [
        "2: has 3 fields in place of 2",
        "3: has 1 field in",
        "4: has a quote that is not closed",
        r#"["x",2]"#,
        "6: has text after a closing quote",
        "7: has `1,5` in column `b`",
        "8: is not UTF-8",
        "10: has a quote that is not closed",
        r#"["x",3]"#,
    ];
    assert_starts(&read(contents, &reading), &expected);
    assert!(refusal(format!("a,b\n\"{}", "x\n".repeat(MAX)), &reading).contains("not closed"));
}

#[test]
fn another_layout_is_refused_until_it_is_named() {
    let usual = || Csv::new(["a", "b"]);
    let cases = [
        ("a;b\n1,5;2\n", usual(), "set `separator` to \";\"", usual().separator(b';')),
        ("\"a\"\t\"b\"\n1,5\t2\n", usual(), "set `separator` to \"\\t\"", usual().separator(b'\t')),
        ("Sales\n\na,b\n\"1,5\",2\n", usual(), "`skip_lines`", usual().skip_lines(1)),
        ("\"1,5\",2\n", usual(), "`header: false`", usual().header(false)),
        ("a,b\n\"1,5\",2\n", usual().header(false), "is a header", usual()),
        ("1,5;2\n", usual().header(false), "`separator`", usual().header(false).separator(b';')),
    ];
    for (contents, wrong, advice, right) in cases {
        let refusal = refusal(contents, &reading(Format::Csv(wrong)));
        assert!(refusal.contains(advice), "{refusal}");
        assert_eq!(read(contents, &reading(Format::Csv(right))), [r#"["1,5","2"]"#]);
    }
    let usual = reading(Format::Csv(usual()));
    assert_eq!(read("sep=;\r\na;b;;\r\n1,5;2\r\n", &usual), [r#"["1,5","2"]"#]);
    assert!(refusal("a,b,a\n", &usual).contains("two columns \"a\""));
}

#[test]
fn joined_windows_files_are_read_as_one() {
    let csv = |header| reading(Format::Csv(Csv::new(["a", "b"]).header(header)));
    let rows = [r#"["1","2"]"#, r#"["3","4"]"#];
    assert_eq!(read("\u{feff}a,b\r\n1,2\r\n\u{feff}\"a\",b\r\n3,4\r\n\x1a", &csv(true)), rows);
    assert_eq!(read("\u{feff}1,2\r\n\u{feff}\"3\",4\r\n", &csv(false)), rows);
    assert!(read("a,b\n\u{feff}b,a\n", &csv(true))[0].contains("another file was joined"));
    let json = reading(Format::json_lines(["a"]));
    assert_eq!(read("\u{feff}{\"a\":1}\r\n\u{feff}{\"a\":2}\r\n\x1a", &json), ["[1]", "[2]"]);
}

#[test]
fn a_number_that_a_float_would_round_is_refused() {
    let reading = reading(Format::Csv(Csv::new(["a"]).numbers(["a"])));
    assert!(read("a\n9007199254740993.5", &reading)[0].contains("would round"));
}

#[test]
fn a_zip_and_utf_32_are_named() {
    let lines = reading(Format::Lines);
    assert!(refusal(b"PK\x03\x04\x14\0\0\0", &lines).contains("zip archive"));
    for order in [u32::to_le_bytes, u32::to_be_bytes] {
        for text in ["\u{feff}a,b\n", "a,雨\n"] {
            let contents = Vec::from_iter(text.chars().map(u32::from).flat_map(order));
            assert!(refusal(contents, &lines).contains("UTF-32"));
        }
    }
}
