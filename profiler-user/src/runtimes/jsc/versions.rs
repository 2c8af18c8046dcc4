//! Where each known release keeps what the agent reads. Nothing in a binary describes this.

use profiler_unwind::runtime::jsc::layout::Offsets;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Product {
    /// WebKitGTK and WPE WebKit, which share their numbers.
    WebKit,
    Bun,
}

impl Product {
    pub fn name(self) -> &'static str {
        match self {
            Self::WebKit => "WebKitGTK",
            Self::Bun => "Bun",
        }
    }
}

/// What an `ExpressionInfo` says of a bytecode.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Expressions {
    /// Its line, counted from the function's first.
    Lines,
    /// Only its offset in the text.
    Offsets,
}

/// How optimised code lists its `OSRExit`s.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Exits {
    Arrays,
    Streams,
}

pub(super) struct Row {
    pub product: Product,
    /// The release that was run. The rest of its series is read alike.
    pub release: [u32; 3],
    pub offsets: Offsets,
    /// `FunctionExecutable::m_unlinkedExecutable`. The top-level executable comes before it.
    pub unlinked_executable: u64,
    /// `UnlinkedFunctionExecutable::m_ecmaName` and `NativeExecutable::m_name`
    pub name: u64,
    pub host_name: u64,
    /// `UnlinkedCodeBlock::m_expressionInfo`
    pub expression_info: u64,
    pub expressions: Expressions,
    /// `BaselineJITCode::m_jitCodeMap`
    pub code_map: u64,
    /// In the `JITCode` of DFG and of FTL: its `CodeOriginPool`, and its exits.
    pub origins: [u64; 2],
    pub exits_at: [u64; 2],
    pub exits: Exits,
}

pub(super) const ROWS: &[Row] = &[
    Row {
        product: Product::WebKit,
        release: [2, 50, 6],
        offsets: Offsets {
            links: 56,
            jit_code: 120,
            created: 200,
            ftl_memory: 328,
            bounds: 0,
            function_type: 26,
            rare_executable: 48,
        },
        unlinked_executable: 88,
        name: 80,
        host_name: 64,
        expression_info: 160,
        expressions: Expressions::Lines,
        code_map: 104,
        origins: [80, 64],
        exits_at: [272, 248],
        exits: Exits::Arrays,
    },
    Row {
        product: Product::Bun,
        release: [1, 5, 0],
        offsets: Offsets {
            links: 56,
            jit_code: 120,
            created: 208,
            ftl_memory: 392,
            bounds: 48,
            function_type: 37,
            rare_executable: 48,
        },
        unlinked_executable: 80,
        name: 64,
        host_name: 64,
        expression_info: 144,
        expressions: Expressions::Offsets,
        code_map: 112,
        origins: [80, 64],
        exits_at: [288, 264],
        exits: Exits::Streams,
    },
];

pub(super) fn title(product: Product, [major, minor, patch]: [u32; 3]) -> String {
    format!("{} {major}.{minor}.{patch}", product.name())
}

pub(super) fn row(product: Product, release: [u32; 3]) -> Result<&'static Row, String> {
    let own = || ROWS.iter().filter(move |row| row.product == product);
    let found = own().find(|row| row.release[..2] == release[..2]);
    found.ok_or_else(|| {
        let known = own().map(|row| format!("{}.{}", row.release[0], row.release[1]));
        let known = Vec::from_iter(known).join(", ");
        format!(
            "it is {}, and only {known} is known",
            title(product, release)
        )
    })
}

/// From a text such as `Bun v1.5.0 (Linux x64)`.
pub(super) fn of_bun(banner: &str) -> Option<[u32; 3]> {
    let mut numbers = (banner.strip_prefix("Bun v")?).split(|it: char| !it.is_ascii_digit());
    let mut next = || numbers.next()?.parse().ok();
    Some([next()?, next()?, next()?])
}
