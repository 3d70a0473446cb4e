//! A child's output. An input's first byte gives the size of the reads.

use squall_multilang::frames::{END, Frames};
use squall_multilang::message::{Message, decode, excerpt};
use squall_topology::Value;

pub fn run(input: &[u8]) -> bool {
    let Some((&piece, output)) = input.split_first() else { return false };
    let frames = cut(output, usize::from(piece) + 1);
    assert_eq!(frames, cut(output, output.len() + 1));
    frames.iter().filter(|frame| read(frame)).count() > 0
}

fn cut(output: &[u8], piece: usize) -> Vec<Vec<u8>> {
    let (mut frames, mut whole) = (Frames::default(), Vec::new());
    for piece in output.chunks(piece) {
        frames.room(piece.len()).extend(piece);
        while let Some(frame) = frames.take() {
            whole.push(frame.to_vec());
        }
    }
    excerpt(frames.rest());
    whole
}

/// What one child emits, the next must be able to read.
fn read(frame: &[u8]) -> bool {
    let Ok((message, _)) = decode(frame) else { return false };
    if let Message::Emit(emission) = message {
        for json in emission.values.iter().map(Value::to_string) {
            assert_eq!(Value::from_json(&json).unwrap().to_string(), json);
        }
    }
    true
}

pub fn seeds() -> Vec<Vec<u8>> {
    let deep = format!(r#"{{"command":"emit","tuple":{}{}}}"#, "[".repeat(250), "]".repeat(250));
    let messages = [
        r#"{"pid": 12}"#,
        r#"{"command":"sync"}"#,
        r#"{"command":"ack","id":"7"}"#,
        r#"{"command":"fail","id":[1,2]}"#,
        r#"{"command":"log","level":3,"msg":"a \"b\"\n"}"#,
        r#"{"command":"error","msg":{"line":1}}"#,
        r#"{"command":"metrics","name":"seen","params":2.5e3}"#,
        r#"{"command":"emit","tuple":[null,true,-0.0,NaN,-Infinity,123456789012345678901]}"#,
        r#"{"command":"emit","id":1,"stream":"s","task":3,"tuple":["雨\ud83c\udf27\ud800\ufdd0"]}"#,
        r#"{"command":"emit","anchors":["1"],"need_task_ids":false,"tuple":[{"a":[{}]}]}"#,
        "printed by mistake\n{\"command\":\"sync\"}",
        &deep,
    ];
    messages.map(|message| [&[9], message.as_bytes(), END].concat()).into()
}
