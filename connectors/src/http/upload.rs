//! The records of one request. All are checked before any is emitted.

use std::sync::Arc;

use foldhash::HashMap;
use squall_topology::{Result, SpoutOutput};

use super::gate::Answer;
use crate::Retry;
use crate::records::{Decoder, Document, Reading, Scratch};

pub struct Upload {
    decoder: Arc<Decoder>,
    /// One after the other, and where each ends. One that cannot be decoded is empty here.
    text: String,
    ends: Vec<u32>,
    /// By place: such a record, and its cause.
    flawed: HashMap<u32, (Vec<u8>, String)>,
    flawed_bytes: usize,
}

/// What an upload may be.
pub struct Rules {
    pub reading: Reading,
    pub max_body: usize,
    pub max_weight: usize,
    /// Whether a record that cannot be decoded is taken, to become a dead letter.
    pub takes_flawed: bool,
}

impl Upload {
    pub fn read(body: Vec<u8>, rules: &Rules) -> Result<Self, Answer> {
        let unreadable = |why: &dyn std::fmt::Display| {
            Answer::Unreadable(format!("cannot read the body: {why:#}"))
        };
        let (text, ends, flawed) =
            (String::with_capacity(body.len()), Vec::new(), HashMap::default());
        let document = Document::open(Arc::new(body), &rules.reading, false);
        let document = document.map_err(|error| unreadable(&error))?;
        let decoder =
            document.as_ref().map_or_else(|| Arc::new(Decoder::Lines), |it| it.decoder.clone());
        let mut upload = Self { decoder, text, ends, flawed, flawed_bytes: 0 };
        let Some(mut document) = document else { return Ok(upload) };
        let mut scratch = Scratch::default();
        while let Some((offset, record)) = document.reader.next().map_err(|why| unreadable(&why))? {
            let flaw = match record.map(|text| (text, upload.decoder.decode(text, &mut scratch))) {
                Ok((_, Ok(None))) => None,
                Ok((text, Ok(Some(_)))) => {
                    upload.text += text;
                    upload.ends.push(upload.text.len() as u32);
                    None
                }
                Ok((text, Err(problem))) => Some((text.into(), problem)),
                Err(flaw) => Some((flaw.bytes, flaw.problem)),
            };
            if document.reader.offset() > rules.max_body as u64
                || upload.weight() > rules.max_weight
            {
                return Err(Answer::TooLarge(rules.max_body));
            }
            if let Some((bytes, problem)) = flaw {
                let line = document.line_number(offset).map_err(|why| unreadable(&why))?;
                let cause = format!("line {line} of the body {problem}");
                if !rules.takes_flawed {
                    return Err(Answer::Unreadable(cause));
                }
                upload.flawed_bytes +=
                    bytes.len() + cause.len() + size_of::<(u32, Vec<u8>, String)>();
                upload.flawed.insert(upload.len(), (bytes, cause));
                upload.ends.push(upload.text.len() as u32);
            }
        }
        Ok(upload)
    }

    pub fn len(&self) -> u32 {
        self.ends.len() as u32
    }

    /// About how much memory it holds.
    pub fn weight(&self) -> usize {
        self.text.len() + size_of_val(&self.ends[..]) + self.flawed_bytes
    }

    /// Why that record cannot be decoded.
    #[inline]
    pub fn flaw(&self, place: u32) -> Option<&str> {
        self.flawed.get(&place).map(|(_, cause)| cause.as_str())
    }

    #[inline]
    pub fn emit(&self, id: u64, place: u32, scratch: &mut Scratch, out: &mut SpoutOutput) {
        let tuple = self.decoder.decode(self.record(place), scratch).ok().flatten();
        tuple.expect("it was decoded before").emit(id, out);
    }

    pub fn emit_again(
        &self,
        retry: Retry,
        place: u32,
        scratch: &mut Scratch,
        out: &mut SpoutOutput,
    ) -> Result<()> {
        let record = self.flawed.get(&place).map_or(self.record(place).as_bytes(), |it| &it.0);
        self.decoder.emit_again(retry, record, scratch, out)
    }

    #[inline]
    fn record(&self, place: u32) -> &str {
        let start = place.checked_sub(1).map_or(0, |before| self.ends[before as usize]);
        &self.text[start as usize..self.ends[place as usize] as usize]
    }
}
