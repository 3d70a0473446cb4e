//! Seeded text: lines of 10 words, Zipf(1.0) over 50,000 lower-case words of 2 to 12 letters.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use rand::distr::weighted::WeightedIndex;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

const VOCABULARY: usize = 50_000;
const WORDS_PER_LINE: u64 = 10;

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
