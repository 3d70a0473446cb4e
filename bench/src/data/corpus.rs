//! Seeded text: lines of 10 words, Zipf(1.0) over 50,000 lower-case words of 2 to 12 letters.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hashbrown::HashMap;
use rand::distr::weighted::WeightedIndex;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde_json::Value;

use crate::Bench;
use crate::report::Sample;

const VOCABULARY: usize = 50_000;
const WORDS_PER_LINE: u64 = 10;
const REPEATED_WORDS: u64 = 1_000_000;

/// The file of this many words, written once and then kept.
pub fn file(cache: &Path, words: u64) -> Result<PathBuf> {
    let path = cache.join(format!("corpus-{words}.txt"));
    if path.exists() {
        return Ok(path);
    }
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let (mut vocabulary, mut seen) = (Vec::new(), HashSet::new());
    while vocabulary.len() < VOCABULARY {
        let length = random.random_range(2..=12);
        let word: Vec<u8> = (0..length).map(|_| random.random_range(b'a'..=b'z')).collect();
        vocabulary.extend(seen.insert(word.clone()).then_some(word));
    }
    let ranks = WeightedIndex::new((1..=VOCABULARY).map(|rank| 1.0 / rank as f64))?;
    let partial = path.with_extension("partial");
    let mut out = BufWriter::new(File::create(&partial)?);
    for count in 1..=words {
        out.write_all(&vocabulary[random.sample(&ranks)])?;
        out.write_all(if count % WORDS_PER_LINE == 0 { b"\n" } else { b" " })?;
    }
    out.into_inner()?.sync_all()?;
    fs::rename(partial, &path)?;
    Ok(path)
}

/// The bare loop.
pub fn count(text: &str) -> HashMap<&str, u64> {
    let mut counts = HashMap::new();
    text.split_ascii_whitespace().for_each(|word| *counts.entry(word).or_default() += 1);
    counts
}

/// The start of the corpus, which a Java peer reads as many times as fill a run.
pub struct Repeated {
    pub path: PathBuf,
    text: String,
    words: u64,
}

impl Repeated {
    pub fn load(bench: &Bench) -> Result<Self> {
        let words = bench.shrunk(REPEATED_WORDS).next_multiple_of(WORDS_PER_LINE);
        let path = file(&bench.cache()?, words)?;
        Ok(Self { text: fs::read_to_string(&path)?, path, words })
    }

    pub fn lines(&self) -> u64 {
        self.words / WORDS_PER_LINE
    }

    /// Each answer has the `counts` of a share of the words.
    pub fn check(&self, passes: u64, answers: &[Value]) -> Result<()> {
        let mut wanted = count(&self.text);
        for answer in answers {
            for (word, count) in answer["counts"].as_object().context("there are no counts")? {
                let right = wanted.remove(word.as_str()).is_some_and(|it| *count == it * passes);
                ensure!(right, "wrong count: {count} of {word}");
            }
        }
        ensure!(wanted.is_empty(), "{} words were not counted", wanted.len());
        Ok(())
    }

    /// Millions of words a second, and MiB of memory, from a sample of seconds.
    pub fn figures(&self, passes: u64, run: Sample) -> Vec<Sample> {
        let mebibytes = run.peak_memory_bytes.unwrap_or(f64::NAN) / f64::from(1 << 20);
        vec![
            Sample { value: (passes * self.words) as f64 / 1e6 / run.value, ..run },
            mebibytes.into(),
        ]
    }
}
