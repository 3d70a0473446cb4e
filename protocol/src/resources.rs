use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Mul, Sub, SubAssign};

use serde::{Deserialize, Serialize};

use crate::units::{format_cpu, format_size};

/// CPU and memory. Arithmetic saturates, since the amounts come from users.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Resources {
    pub millicores: u64,
    pub memory_bytes: u64,
}

impl Resources {
    pub const ZERO: Self = Self::new(0, 0);
    /// In a tenant's maximum, `u64::MAX` of a resource means no limit on it.
    pub const UNLIMITED: Self = Self::new(u64::MAX, u64::MAX);
    pub const DEFAULT_CONTAINER: Self = Self::new(1000, 512 << 20);
    pub const MASTER: Self = Self::new(100, 64 << 20);

    pub const fn new(millicores: u64, memory_bytes: u64) -> Self {
        Self { millicores, memory_bytes }
    }

    pub fn fits_in(self, room: Self) -> bool {
        self.millicores <= room.millicores && self.memory_bytes <= room.memory_bytes
    }

    /// How many of this fit in `room`.
    pub fn copies_in(self, room: Self) -> u64 {
        let copies = room.zip(self, |room, size| room.checked_div(size).unwrap_or(u64::MAX));
        copies.millicores.min(copies.memory_bytes)
    }

    pub fn cores(self) -> f64 {
        self.millicores as f64 / 1000.0
    }

    /// Applies `combine` to each resource in turn.
    pub fn zip(self, other: Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        Self::new(
            combine(self.millicores, other.millicores),
            combine(self.memory_bytes, other.memory_bytes),
        )
    }
}

impl Add for Resources {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.zip(other, u64::saturating_add)
    }
}

impl Sub for Resources {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.zip(other, u64::saturating_sub)
    }
}

impl Mul<u64> for Resources {
    type Output = Self;

    fn mul(self, count: u64) -> Self {
        self.zip(Self::new(count, count), u64::saturating_mul)
    }
}

impl AddAssign for Resources {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Resources {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl Sum for Resources {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Add::add)
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cpu={},memory={}", format_cpu(self.millicores), format_size(self.memory_bytes))
    }
}
