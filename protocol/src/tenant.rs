//! Tenants and their quotas.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{Name, Refusal, Resources, TenantName};

/// The guarantee, maximum and storage cover the tenants beneath this one too.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quota {
    pub guarantee: Resources,
    pub max: Resources,
    /// In thousandths, so that shares compare exactly.
    pub weight_milli: u32,
    pub storage_bytes: u64,
    /// Jobs that have not ended.
    pub max_jobs: u32,
    pub requests_per_second: u32,
    pub max_upload_bytes: u64,
    pub volumes: BTreeSet<Name>,
}

impl Quota {
    pub fn weight(&self) -> f64 {
        f64::from(self.weight_milli) / 1000.0
    }
}

impl Default for Quota {
    fn default() -> Self {
        Self {
            guarantee: Resources::ZERO,
            max: Resources::UNLIMITED,
            weight_milli: 1000,
            storage_bytes: 20 << 30,
            max_jobs: 2000,
            requests_per_second: 1000,
            max_upload_bytes: 2 << 30,
            volumes: BTreeSet::new(),
        }
    }
}

/// The parts of a [`Quota`] to change. What is `None` stays, or takes its default in a new tenant.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QuotaChange {
    pub guarantee_millicores: Option<u64>,
    pub guarantee_memory_bytes: Option<u64>,
    pub max_millicores: Option<u64>,
    pub max_memory_bytes: Option<u64>,
    pub weight_milli: Option<u32>,
    pub storage_bytes: Option<u64>,
    pub max_jobs: Option<u32>,
    pub requests_per_second: Option<u32>,
    pub max_upload_bytes: Option<u64>,
    pub volumes: Option<BTreeSet<Name>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TenantInfo {
    pub name: TenantName,
    pub quota: Quota,
    pub used: Resources,
    pub storage_used_bytes: u64,
    pub jobs: u32,
}

/// Takes its CPU and its memory, each if it is being set.
pub fn check_guarantee(amounts: [Option<u64>; 2]) -> Result<(), Refusal> {
    if !amounts.contains(&Some(u64::MAX)) {
        return Ok(());
    }
    let text = "no cluster can guarantee an unlimited amount: give a number, or set only `max`";
    Err(Refusal::Invalid(text.to_owned()))
}
