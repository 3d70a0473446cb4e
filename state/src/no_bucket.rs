//! What stands for S3 in a build without it.

use std::path::Path;

use anyhow::{Result, bail};
use squall_protocol::{Name, TenantName};

use crate::{Checkpoint, Segment, Store};

pub enum Bucket {}

impl Bucket {
    pub fn open(url: &str, _: &TenantName, _: &Name) -> Result<Self> {
        bail!("to keep state in {url}, turn on the feature `s3` of the `squall` crate")
    }

    pub async fn collect(&self, _: &Checkpoint) -> Result<()> {
        match *self {}
    }
}

impl Store for Bucket {
    fn put(&self, _: &Segment, _: &Path) -> Result<()> {
        match *self {}
    }

    fn get(&self, _: &Segment, _: &Path) -> Result<()> {
        match *self {}
    }
}
