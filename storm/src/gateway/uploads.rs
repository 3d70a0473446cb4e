//! Archives that callers have sent, kept until newer ones push them out.

use std::collections::VecDeque;
use std::io::Write;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use squall_protocol::units::format_size;
use tempfile::NamedTempFile;

const MAX_KEPT: usize = 16;
const MAX_BYTES: u64 = 2 << 30;

#[derive(Default)]
pub struct Uploads(VecDeque<Upload>);

struct Upload {
    /// What callers know it by. It is never used as a path.
    location: String,
    file: Arc<NamedTempFile>,
    bytes: u64,
    finished: bool,
}

impl Uploads {
    pub fn begin(&mut self) -> Result<String> {
        let file = NamedTempFile::with_prefix("squall-upload-");
        let file = Arc::new(file.context("cannot create a temporary file")?);
        let location = file.path().file_name().unwrap_or_default().display().to_string();
        if self.0.len() == MAX_KEPT {
            self.0.pop_front();
        }
        self.0.push_back(Upload { location: location.clone(), file, bytes: 0, finished: false });
        Ok(location)
    }

    pub fn append(&mut self, location: &str, chunk: &[u8]) -> Result<()> {
        let upload = self.find(location)?;
        ensure!(!upload.finished, "that upload is already finished");
        upload.bytes += chunk.len() as u64;
        let written = match upload.bytes {
            ..=MAX_BYTES => {
                upload.file.as_file().write_all(chunk).context("cannot store the upload")
            }
            _ => Err(anyhow::anyhow!("an upload may be at most {}", format_size(MAX_BYTES))),
        };
        written.inspect_err(|_| self.0.retain(|upload| upload.location != location))
    }

    pub fn finish(&mut self, location: &str) -> Result<()> {
        self.find(location).map(|upload| upload.finished = true)
    }

    pub fn finished(&mut self, location: &str) -> Result<Arc<NamedTempFile>> {
        let upload = self.find(location)?;
        ensure!(upload.finished, "the upload is not finished: call finishFileUpload first");
        Ok(upload.file.clone())
    }

    fn find(&mut self, location: &str) -> Result<&mut Upload> {
        self.0.iter_mut().find(|upload| upload.location == location).with_context(|| {
            format!("there is no upload `{location:.200}`: the gateway keeps its last {MAX_KEPT}")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_finished_and_recent_upload_can_be_used() {
        let mut uploads = Uploads::default();
        let first = uploads.begin().unwrap();
        for chunk in ["ab", "c"] {
            uploads.append(&first, chunk.as_bytes()).unwrap();
        }
        assert!(uploads.finished(&first).is_err());
        uploads.finish(&first).unwrap();
        assert!(uploads.append(&first, b"d").is_err());
        let path = uploads.finished(&first).unwrap().path().to_owned();
        assert_eq!(std::fs::read(&path).unwrap(), b"abc");
        assert!(uploads.finished(path.to_str().unwrap()).is_err());

        for _ in 0..MAX_KEPT {
            uploads.begin().unwrap();
        }
        assert!(uploads.finished(&first).is_err() && !path.exists());
    }
}
