//! The layout of each release of OTP.

use profiler_unwind::runtime::beam::Offsets;

use super::arch::{FRAME_POINTER_BYTES, RELEASES};

pub(super) struct Row {
    pub offsets: Offsets,
    /// Whether an atom's text is a binary term, and not plain bytes.
    pub has_binary_atoms: bool,
}

const OTP_25: Row = Row {
    offsets: Offsets {
        process: 168,
        stack_top: 88,
        stack_end: 128 + FRAME_POINTER_BYTES,
        next_instruction: 248 + FRAME_POINTER_BYTES,
        current_function: 464 + FRAME_POINTER_BYTES,
        exported_function: 56,
        functions: 96,
    },
    has_binary_atoms: false,
};

const OTP_27: Row = Row {
    offsets: Offsets {
        stack_end: 192 + FRAME_POINTER_BYTES,
        next_instruction: 240 + FRAME_POINTER_BYTES,
        current_function: 456 + FRAME_POINTER_BYTES,
        exported_function: 64,
        functions: 136,
        ..OTP_25.offsets
    },
    ..OTP_25
};

const OTP_28: Row = Row {
    offsets: Offsets {
        functions: 152,
        ..OTP_27.offsets
    },
    has_binary_atoms: true,
};

pub(super) fn row(release: u32) -> Result<&'static Row, String> {
    let (first, last) = RELEASES.into_inner();
    match release {
        _ if !RELEASES.contains(&release) => Err(format!(
            "it is OTP {release}, and only {first} to {last} are known"
        )),
        ..27 => Ok(&OTP_25),
        27 => Ok(&OTP_27),
        _ => Ok(&OTP_28),
    }
}

/// As in `Erlang/OTP 25%s [erts-13.1.5] ... [jit:ns]`.
pub(super) fn is_banner(text: &str) -> bool {
    text.contains(" [erts-")
}

pub(super) fn release(banner: &str) -> Result<u32, String> {
    let rest = banner.strip_prefix("Erlang/OTP ").unwrap_or_default();
    let digits = rest.split(|letter: char| !letter.is_ascii_digit()).next();
    let release = digits.and_then(|digits| digits.parse().ok());
    let release = release.ok_or("it is BEAM, of a release that it does not tell")?;
    let is_usual =
        banner.contains("[jit") && !banner.contains("[debug-") && !banner.contains("[lock-");
    (is_usual.then_some(release))
        .ok_or_else(|| format!("it is OTP {release}, built without the JIT or for debugging"))
}
