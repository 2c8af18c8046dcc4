//! The quick pass over large code, judged by the call frame information that it is not shown.

use iced_x86::{Decoder, DecoderOptions, Mnemonic};
use pilotlight_tests::machine::conda;
use profiler_unwind::arch::{Cfa, Register, Rule};
use proptest::collection::vec;
use proptest::prelude::*;

use super::{Subject, build, from_rsp};
use crate::binary::tables::{Binary, Rows, arch, cfi, sweep_bytes};

/// Deno's Rust and C have no frame pointers, and its V8 has them.
#[test]
fn agrees_with_the_compiler_on_a_program_of_both_kinds_of_code() {
    let bytes = std::fs::read(conda("deno", "deno")).unwrap();
    let bytes = &bytes[..];
    let binary = Binary::parse(&bytes, bytes.len() as u64).unwrap();
    let real = cfi::eh_frame(&binary, &binary.no_rows()).unwrap();
    let swept = arch::swept_rows(&binary, &binary.no_rows()).unwrap();

    let (mut framed, mut found, mut compared, mut wrong) = (0u32, 0u32, 0u32, 0u32);
    let text = binary.section(".text").unwrap();
    for (range, real) in real.within(text.addresses.clone()) {
        let Cfa::Offset { base, .. } = real.cfa() else {
            continue;
        };
        let start = (range.start - text.addresses.start + text.offset) as usize;
        let code = &bytes[start..][..(range.end - range.start) as usize];
        let mut ours = swept.within(range.clone()).peekable();
        for op in Decoder::with_ip(64, code, range.start, DecoderOptions::NONE) {
            if matches!(op.mnemonic(), Mnemonic::Nop | Mnemonic::Int3) {
                continue;
            }
            while ours.next_if(|(piece, _)| piece.end <= op.ip()).is_some() {}
            let ours = ours.peek().unwrap().1;
            framed += u32::from(base == Register::RBP);
            if ours != Rule::NO_ROW {
                compared += 1;
                found += u32::from(base == Register::RBP);
                wrong += u32::from(ours.cfa() != real.cfa());
            }
        }
    }
    println!("{found} of {framed} in frames have a rule; {wrong} of {compared} disagree");
    assert!(framed > 1_000_000 && found > framed / 10 * 9);
    assert!(wrong < compared / 800);
}

/// The rule at each label.
fn swept<const N: usize>(text: &str, labels: [&str; N]) -> [Cfa; N] {
    let source = format!(".text\nstart:\n{text}\nend:\n");
    let code = Subject::new(build("gcc -shared -nostdlib", "f.s", &source));
    let [start, end] = ["start", "end"].map(|label| code.symbol(label).start);
    let bytes = &code.bytes[code.offset(start) as usize..][..(end - start) as usize];
    let mut rows = Rows::new(0);
    arch::sweep(bytes, start, &mut rows).unwrap();
    labels.map(|label| rows.at(code.symbol(label).start).cfa())
}

const FRAME: Cfa = Rule::FRAME_POINTER.cfa();

#[test]
fn the_paths_that_pass_by_a_prologue_have_no_frame() {
    let text = "head: test %edi, %edi; jz early
        push %rbp; link: mov %rsp, %rbp; push %rbx; call *%rsi; js late
        back: pop %rbx; pop %rbp; tail: inc %eax; jmp *%rdx
        early: dec %eax; jmp *%rcx
        late: call *%rdx; jmp back";
    let found = swept(text, ["head", "link", "back", "tail", "early", "late"]);
    let bare = from_rsp(8);
    assert_eq!(found, [bare, from_rsp(16), FRAME, bare, bare, FRAME]);
}

#[test]
fn a_call_that_never_returns_lends_its_frame_to_no_other_function() {
    let before = "push %rbp; mov %rsp, %rbp; last: call *%rdi";
    let found = swept(&format!("{before}; leaf: inc %eax; ret"), ["last", "leaf"]);
    assert_eq!(found, [FRAME, from_rsp(8)]);
    for save in ["%rbx", "%rbp"] {
        let text = format!("{before}; push {save}; inner: call *%rsi; pop {save}; ret");
        assert_eq!(swept(&text, ["inner"]), [Cfa::NoRow]);
    }
}

#[test]
fn a_function_that_takes_rbp_for_other_ends_gets_no_frame() {
    let text = "push %rbp; mov %rsp, %rbp; top: dec %edi; mov %rsi, %rbp; jnz top; pop %rbp; ret";
    assert_eq!(swept(text, ["top"]), [Cfa::NoRow]);
}

#[test]
fn a_program_that_is_too_large_to_trace_still_has_its_root() {
    let source = ".globl _start\n_start: xor %ebp, %ebp; inside: call first; hlt
        first: .rept 7000
        push %rbp; mov %rsp, %rbp; .fill 100, 5, 0xb8; .fill 500, 1, 0x90; pop %rbp; ret
        .endr
        push %rbx; odd: call first; pop %rbx; ret";
    let code = Subject::new(build("gcc -nostdlib -static", "f.s", source));
    assert!(code.bytes_from("frame pointers") > 6 << 20);
    assert_eq!(code.at_symbol("inside"), Rule::ROOT);
    assert_eq!(code.at_symbol("odd").cfa(), from_rsp(16));
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_bytes_are_swept(pieces in vec(prop_oneof![
        vec(any::<u8>(), 1..4),
        Just(vec![0x55, 0x48, 0x89, 0xe5]),
        any::<u8>().prop_map(|distance| vec![0x74, distance]),
    ], 0..80)) {
        prop_assert!(sweep_bytes(&pieces.concat()).is_ok());
    }
}
