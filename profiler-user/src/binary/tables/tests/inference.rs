//! Inference from machine code, judged by the call frame information that it is not shown.

use iced_x86::{Decoder, DecoderOptions, Mnemonic};
use profiler_unwind::arch::{Cfa, Register, Rule, Saved};

use super::{Subject, build, from_rsp};
use crate::binary::tables::{Binary, arch, cfi};

/// Counts of instructions, padding aside, for which the compiler gave a rule.
#[derive(Debug, Default)]
struct Score {
    described: u32,
    inferred: u32,
    /// The two rules use different registers for the CFA. Both may be right.
    incomparable: u32,
    wrong: u32,
}

/// Compilers do not note a pop, and may note a push late, so a register can be in both places.
fn contradicts(inferred: Saved, real: Saved, real_cfa: Cfa, at_call: bool) -> bool {
    match (inferred, real) {
        (Saved::Slot(a), Saved::Slot(b)) => a != b,
        (Saved::Unchanged, Saved::Slot(slot)) => match real_cfa {
            Cfa::Offset {
                base: Register::RSP,
                offset,
            } if offset < i32::from(slot) * 8 => false,
            _ => at_call,
        },
        _ => false,
    }
}

fn score(name: &str) -> Score {
    let subject = Subject::open(name);
    let bytes = &subject.bytes[..];
    let binary = Binary::parse(&bytes, bytes.len() as u64).unwrap();
    let real = cfi::eh_frame(&binary, &binary.no_rows()).unwrap();
    let stubs = arch::plt_rows(&binary, &binary.no_rows()).unwrap();
    let inferred = arch::inferred_rows(&binary, &stubs).unwrap();

    let mut score = Score::default();
    let text = binary.section(".text").unwrap().addresses;
    for (range, real) in real.within(text) {
        let Cfa::Offset { base, .. } = real.cfa() else {
            continue;
        };
        let code = &bytes[subject.offset(range.start) as usize..];
        let code = &code[..(range.end - range.start) as usize];
        let instructions = Decoder::with_ip(64, code, range.start, DecoderOptions::NONE);
        for op in instructions
            .into_iter()
            .filter(|op| op.mnemonic() != Mnemonic::Nop)
        {
            score.described += 1;
            let ours = inferred.at(op.ip());
            if ours == Rule::NO_ROW {
                continue;
            }
            score.inferred += 1;
            let at_call = op.mnemonic() == Mnemonic::Call;
            if matches!(ours.cfa(), Cfa::Offset { base: ours, .. } if ours != base) {
                score.incomparable += 1;
            } else if ours.cfa() != real.cfa()
                || contradicts(ours.rbp(), real.rbp(), real.cfa(), at_call)
                || contradicts(ours.rbx(), real.rbx(), real.cfa(), at_call)
            {
                score.wrong += 1;
                eprintln!("{name} {:x}: inferred {ours:?}, real {real:?}", op.ip());
            }
        }
    }
    println!("{name}: {score:?}");
    score
}

#[test]
fn agrees_with_the_compiler_on_real_binaries() {
    for name in [
        "libc.so.6",
        "libm.so.6",
        "libstdc++.so.6",
        "/usr/bin/python3",
        "/bin/bash",
    ] {
        let score = score(name);
        let share = |count| f64::from(count) / f64::from(score.described);
        assert!(share(score.inferred) > 0.85, "{name}: {score:?}");
        assert!(share(score.wrong) < 0.0005, "{name}: {score:?}");
        assert!(share(score.incomparable) < 0.002, "{name}: {score:?}");
    }
}

fn assemble(text: &str) -> Subject {
    let source = format!(".text\n.globl f\n.type f, @function\nf:\n{text}\n");
    Subject::new(build("gcc -shared -nostdlib", "f.s", &source))
}

#[test]
fn tracks_saved_registers() {
    let code = assemble(
        "push %rbx; push %rbp; sub $24, %rsp; body: xor %ebx, %ebx
         add $24, %rsp; pop %rbp; pop %rbx; end: ret",
    );
    let body = Rule::new(from_rsp(48), Saved::Slot(3), Saved::Slot(2));
    assert_eq!(code.at_symbol("body"), body);
    assert_eq!(code.at_symbol("end"), Rule::plain(from_rsp(8)));
}

#[test]
fn uses_the_frame_pointer_around_alloca() {
    let code = assemble(
        "push %rbp; mov %rsp, %rbp; test %rdi, %rdi; jz joined; sub %rdi, %rsp
         joined: leave; ret",
    );
    assert_eq!(code.at_symbol("joined").cfa(), Rule::FRAME_POINTER.cfa());
}

#[test]
fn says_nothing_when_paths_disagree_or_the_stack_is_unbalanced() {
    for text in [
        "test %edi, %edi; jz 1f; push %rax; 1: inc %eax; ret",
        "push %rax; inc %eax; ret",
        "pop %rbx; ret",
    ] {
        assert_eq!(assemble(text).at_symbol("f"), Rule::NO_ROW, "{text}");
    }
}

#[test]
fn a_call_that_never_returns_does_not_lend_its_frame_to_the_next_function() {
    let code = assemble(
        "sub $24, %rsp; last: call *%rdi
         next: push %rbx; inner: call *%rsi; pop %rbx; ret",
    );
    assert_eq!(code.at_symbol("last").cfa(), from_rsp(32));
    assert_eq!(code.at_symbol("next").cfa(), from_rsp(8));
    assert_eq!(code.at_symbol("inner").cfa(), from_rsp(16));
}

#[test]
fn a_second_prologue_starts_another_function() {
    let code = assemble(
        "push %rbp; mov %rsp, %rbp; sub %rsi, %rsp; call *%rdi
         next: push %rbp; mov %rsp, %rbp; call *%rsi; leave; ret",
    );
    assert_eq!(code.at_symbol("next").cfa(), from_rsp(8));
}

#[test]
fn a_local_function_with_a_prologue_need_not_align_its_calls() {
    let code = assemble(
        "ret
         push %rbp; mov %rsp, %rbp; push %rbx; jmp 1f
         1: push $0; push $0; push $0; push $0; inner: call *%rsi
         add $32, %rsp; pop %rbx; pop %rbp; ret",
    );
    assert_eq!(code.at_symbol("inner").cfa(), Rule::FRAME_POINTER.cfa());
}

#[test]
fn a_case_gets_the_frame_of_its_switch() {
    let code = assemble(
        "push %rbx; test %edi, %edi; jz 1f; jmp *%rsi
         case: inc %eax; jmp 1f
         1: pop %rbx; ret",
    );
    assert_eq!(code.at_symbol("case").cfa(), from_rsp(16));
}

#[test]
fn a_register_that_is_overwritten_unsaved_is_lost_throughout_a_loop() {
    let code = assemble("top: dec %edi; mov %edi, %ebx; jnz top; ret");
    let rule = Rule::new(from_rsp(8), Saved::Unchanged, Saved::Lost);
    assert_eq!(code.at_symbol("top"), rule);
}
