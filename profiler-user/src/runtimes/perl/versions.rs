//! The layout of each version of Perl. The numbers are `offsetof` over its own headers.

use std::fmt;

use profiler_unwind::runtime::perl::Offsets;
use serde::{Deserialize, Serialize};

use crate::runtimes::Candidate;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Version([u8; 3]);

impl Version {
    pub fn of(binary: &Candidate) -> Option<Self> {
        let parts = ["PL_revision", "PL_version", "PL_subversion"];
        let [major, minor, patch] = parts.map(|name| binary.read(binary.symbol(name)?.address));
        Some(Self([major?, minor?, patch?]))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [major, minor, patch] = self.0;
        write!(out, "{major}.{minor}.{patch}")
    }
}

pub(super) struct Row {
    /// 36 for 5.36. Odd ones are for development, and have no row.
    minor: u8,
    /// Whether a build of it has been run.
    pub is_tested: bool,
    /// `Icurstackinfo` in the interpreter. `Icurcop` lies two words before it.
    pub stack: u32,
    pub offsets: Offsets,
}

const V5_26: Offsets = Offsets {
    context_size: 96,
    caller: 16,
    return_op: 48,
    sub: 64,
    required: 56,
    has_top_call: 0,
    has_aux_in_body: 0,
    slab_head: 0,
};

const V5_32: Offsets = Offsets {
    context_size: 104,
    sub: 72,
    required: 64,
    has_top_call: 1,
    slab_head: 8,
    ..V5_26
};

const V5_34: Offsets = Offsets {
    slab_head: -32,
    ..V5_32
};

const V5_36: Offsets = Offsets {
    has_aux_in_body: 1,
    ..V5_34
};

const fn tested(minor: u8, stack: u32, offsets: Offsets) -> Row {
    Row {
        minor,
        is_tested: true,
        stack,
        offsets,
    }
}

const fn untested(minor: u8, stack: u32, offsets: Offsets) -> Row {
    Row {
        is_tested: false,
        ..tested(minor, stack, offsets)
    }
}

const ROWS: &[Row] = &[
    tested(26, 240, V5_26),
    untested(28, 240, V5_26),
    tested(30, 240, V5_26),
    tested(32, 240, V5_32),
    untested(34, 224, V5_34),
    tested(36, 224, V5_36),
    untested(38, 224, V5_36),
    untested(40, 224, V5_36),
    untested(42, 224, V5_36),
    tested(44, 224, V5_36),
];

pub(super) fn row(version: Version) -> Result<&'static Row, String> {
    let found = ROWS
        .iter()
        .find(|row| version.0.starts_with(&[5, row.minor]));
    found.ok_or_else(|| {
        let (first, last) = (ROWS[0].minor, ROWS[ROWS.len() - 1].minor);
        format!(
            "it is Perl {version}, and this Pilotlight knows the stable versions from 5.{first} to 5.{last}"
        )
    })
}
