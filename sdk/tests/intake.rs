//! What every spout of an outside system does with its records.

use squall::connectors::source::{Decoding, Format, Intake, Record};
use squall::connectors::{DEAD_LETTER_STREAM, OnFailure};
use squall::prelude::*;
use squall::testing::TestRun;
use squall::{ValueRef, ensure};

struct Letter(usize, Option<Vec<u8>>);

impl Record for Letter {
    const DETAILS: &[&str] = &["number"];

    fn payload(&self) -> Option<&[u8]> {
        self.1.as_deref()
    }

    fn detail(&self, _: usize) -> ValueRef<'_> {
        ValueRef::Int(self.0 as i64)
    }

    fn origin(&self) -> String {
        format!("letter {}", self.0)
    }
}

struct Mailbox {
    letters: std::vec::IntoIter<Letter>,
    intake: Intake<Letter>,
}

impl Spout for Mailbox {
    fn declare(&self, streams: &mut Streams) -> Result<()> {
        self.intake.declare(streams)
    }

    fn open(&mut self, context: &TaskContext) -> Result<()> {
        self.intake.open(context);
        Ok(())
    }

    fn next(&mut self, out: &mut SpoutOutput) -> Result<Next> {
        if !self.intake.replay(out)? {
            let Some(letter) = self.letters.next() else {
                return Ok(self.intake.pause(Next::Done, out.now()));
            };
            self.intake.offer(letter.0 as u64, letter, out)?;
        }
        Ok(Next::More)
    }

    fn ack(&mut self, id: u64) {
        self.intake.ack(id).expect("it is held");
    }

    fn fail(&mut self, id: u64, failure: &Failure) {
        self.intake.fail(id, failure);
    }
}

struct RefusesThirteen;

impl Bolt for RefusesThirteen {
    type Input<'a> = Row<'a>;

    fn execute(&mut self, row: Row, _: &mut Output) -> Result<()> {
        ensure!(row.value_at(0) != ValueRef::Int(13), "unlucky");
        Ok(())
    }
}

fn run(on_failure: OnFailure, payloads: Vec<Option<Vec<u8>>>) -> Result<TestRun> {
    let mut job = Topology::new("mail");
    job.max_tuple_bytes(8 << 10);
    job.spout("mail", move || {
        let letters = payloads.iter().cloned().enumerate().map(|(n, payload)| Letter(n, payload));
        let decoding =
            Decoding::new(Format::json(["n"])).details(["number"]).on_failure(on_failure);
        Mailbox { letters: Vec::from_iter(letters).into_iter(), intake: Intake::new(decoding) }
    });
    job.bolt("reader", || RefusesThirteen).shuffle("mail");
    let mut run = TestRun::new(job)?;
    run.finish().map(|()| run)
}

fn json(tuples: &[Vec<Value>]) -> Vec<String> {
    tuples.iter().map(|tuple| Value::List(tuple.clone()).to_string()).collect()
}

#[test]
fn records_that_cannot_be_decoded_or_keep_failing_become_dead_letters_as_they_came() -> Result<()> {
    let payloads = [&br#"{"n":1}"#[..], b"{", b"\xff", br#"{"n":13}"#, &[b'x'; 5000]];
    let payloads = payloads.map(|bytes| Some(bytes.to_vec())).into_iter().chain([None]);
    let run = run(OnFailure::DeadLetter { attempts: 2 }, payloads.collect())?;
    assert_eq!(json(run.emitted("mail")), ["[1,0]", "[13,3]", "[null,5]", "[13,3]"]);
    let too_long = "is longer than the limit of 4096 bytes: raise `max_tuple_bytes`";
    assert_eq!(
        json(run.emitted_on("mail", DEAD_LETTER_STREAM)),
        [
            r#"["{",1,"mail: letter 1 is not valid JSON: expected a key in double quotes"]"#,
            r#"["/w==",2,"mail: letter 2 is not UTF-8: read it with the format `bytes`"]"#,
            &format!(r#"["{}",4,"mail: letter 4 {too_long}"]"#, "x".repeat(1024)),
            r#"["{\"n\":13}",3,"reader: unlucky"]"#,
        ]
    );
    Ok(())
}

#[test]
fn without_dead_letters_a_record_that_cannot_be_decoded_fails_the_job() {
    let error = run(OnFailure::Retry, vec![Some(b"[]".to_vec())]).err().unwrap().to_string();
    assert!(error.contains("letter 0 is not valid JSON: expected a JSON object"), "{error}");
}
