//! A tenant's settings, as flags and as YAML.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use clap::Args;
use serde::Deserialize;
use squall_protocol::tenant::QuotaChange;
use squall_protocol::units::{format_size, parse_cpu, parse_size};
use squall_protocol::{Name, TenantName};

const FORMAT: u32 = 1;
const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Args, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// What it can always get back, such as cpu=2,memory=4GiB
    #[arg(long, value_name = "RESOURCES")]
    guarantee: Option<Amounts>,
    /// The most it can use, such as cpu=8,memory=unlimited
    #[arg(long, value_name = "RESOURCES")]
    max: Option<Amounts>,
    /// Its share of idle capacity, beside its siblings'
    #[arg(long)]
    weight: Option<Weight>,
    /// Room for its artifacts
    #[arg(long, value_name = "SIZE")]
    storage: Option<Size>,
    /// How many jobs it can have at a time
    #[arg(long, value_name = "N")]
    max_jobs: Option<u32>,
    /// How many requests it can make each second
    #[arg(long, value_name = "N")]
    request_rate: Option<u32>,
    /// The largest artifact it can upload
    #[arg(long, value_name = "SIZE")]
    max_upload: Option<Size>,
    /// A volume that it may use; repeat it to name them all
    #[arg(long = "volume", value_name = "NAME")]
    volumes: Option<Vec<Name>>,
    /// Take all its volumes away
    #[arg(long, conflicts_with = "volumes")]
    #[serde(skip)]
    no_volumes: bool,
}

impl From<Settings> for QuotaChange {
    fn from(it: Settings) -> Self {
        let (guarantee, max) = (it.guarantee.unwrap_or_default(), it.max.unwrap_or_default());
        Self {
            guarantee_millicores: guarantee.cpu.map(|cpu| cpu.0),
            guarantee_memory_bytes: guarantee.memory.map(|size| size.0),
            max_millicores: max.cpu.map(|cpu| cpu.0),
            max_memory_bytes: max.memory.map(|size| size.0),
            weight_milli: it.weight.map(|weight| weight.0),
            storage_bytes: it.storage.map(|size| size.0),
            max_jobs: it.max_jobs,
            requests_per_second: it.request_rate,
            max_upload_bytes: it.max_upload.map(|size| size.0),
            volumes: it.volumes.or(it.no_volumes.then(Vec::new)).map(FromIterator::from_iter),
        }
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Amounts {
    cpu: Option<Cpu>,
    memory: Option<Size>,
}

impl FromStr for Amounts {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut amounts = Self::default();
        for part in text.split(',') {
            match part.trim().split_once('=') {
                Some(("cpu", cpu)) => amounts.cpu = Some(cpu.parse()?),
                Some(("memory", memory)) => amounts.memory = Some(memory.parse()?),
                _ => bail!("write cpu=CORES, memory=SIZE or both, such as cpu=2,memory=4GiB"),
            }
        }
        Ok(amounts)
    }
}

/// Declares a number that clap and serde both read from text.
macro_rules! written {
    ($name:ident($inner:ty), $parse:expr) => {
        #[derive(Clone, Deserialize)]
        #[serde(try_from = "String")]
        struct $name($inner);

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                Ok(Self($parse(text)?))
            }
        }

        impl TryFrom<String> for $name {
            type Error = Error;

            fn try_from(text: String) -> Result<Self> {
                text.parse()
            }
        }
    };
}
written!(Cpu(u64), |text| if text == "unlimited" { Ok(u64::MAX) } else { parse_cpu(text) });
written!(Size(u64), |text| if text == "unlimited" { Ok(u64::MAX) } else { parse_size(text) });
written!(Weight(u32), parse_weight);

/// In thousandths.
fn parse_weight(text: &str) -> Result<u32> {
    match text.parse::<f64>() {
        Ok(weight) if (0.001..=1e6).contains(&weight) => Ok((weight * 1000.0).round() as u32),
        _ => bail!("{text:?} is not a weight: write a number from 0.001 to 1000000"),
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TenantsFile {
    version: Option<u32>,
    tenants: BTreeMap<TenantName, Option<Settings>>,
}

pub fn read_file(path: &Path) -> Result<Vec<(TenantName, QuotaChange)>> {
    let name = path.display();
    let mut text = String::new();
    (File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text)))
        .with_context(|| format!("cannot read {name}"))?;
    ensure!(text.len() as u64 <= MAX_FILE_BYTES, "{name} is over {}", format_size(MAX_FILE_BYTES));
    let file: TenantsFile =
        serde_saphyr::from_str(&text).map_err(|error| anyhow!("cannot use {name}: {error}"))?;
    ensure!(file.version <= Some(FORMAT), "{name} is for a newer release of Squall: upgrade");
    let change = |(tenant, it): (_, Option<Settings>)| (tenant, it.unwrap_or_default().into());
    Ok(file.tenants.into_iter().map(change).collect())
}
