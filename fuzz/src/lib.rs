//! Fuzz targets for the decoders of bytes from other processes. `fuzz/run` runs them.

mod batch;
mod frame;
mod multilang;
mod samples;
mod token;

pub struct Target {
    pub name: &'static str,
    /// Whether the decoder accepted anything. It panics on a finding.
    pub run: fn(&[u8]) -> bool,
    /// Valid inputs to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub static TARGETS: [Target; 4] = [
    Target { name: "frame", run: frame::run, seeds: frame::seeds },
    Target { name: "batch", run: batch::run, seeds: batch::seeds },
    Target { name: "token", run: token::run, seeds: token::seeds },
    Target { name: "multilang", run: multilang::run, seeds: multilang::seeds },
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_target_accepts_its_seeds() {
        for Target { name, run, seeds } in &TARGETS {
            let seeds = seeds();
            assert!(!seeds.is_empty(), "{name}");
            seeds.iter().for_each(|seed| assert!(run(seed), "{name}: {seed:?}"));
        }
    }
}
