//! The native steps, over made-up stacks whose true frames are known.

use std::collections::BTreeMap;

use bytemuck::Zeroable;
use profiler_unwind::arch::{Cfa, Register, Rule, Saved, TrapRegisters};
use profiler_unwind::frame::{self, BinaryId, CodeWord, FileOffset, Frame};
use profiler_unwind::memory::Memory;
use profiler_unwind::stop::Stop;
use profiler_unwind::walk::{Code, MAX_FRAMES, MAX_STEPS, Process, Walk};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Each function has 16 bytes of code and one rule.
const FUNCTION: u64 = 16;
const TOP: u64 = 0x7000_0000;

#[derive(Default)]
struct Machine {
    stack: BTreeMap<u64, u64>,
    rules: Vec<Rule>,
    words: Vec<u64>,
}

impl Memory for Machine {
    fn read_bytes(&self, address: u64, out: &mut [u8]) -> bool {
        (0..).zip(out.chunks_mut(8)).all(|(index, chunk)| {
            let word = self.stack.get(&address.wrapping_add(8 * index));
            word.map(|word| chunk.copy_from_slice(&word.to_le_bytes()[..chunk.len()]))
                .is_some()
        })
    }
}

impl Process for Machine {
    fn code_at(&mut self, address: u64) -> Result<Code, Stop> {
        let rule = *self
            .rules
            .get((address / FUNCTION) as usize)
            .ok_or(Stop::NotCode)?;
        Ok(Code {
            word: CodeWord::native(BinaryId(1), FileOffset(address)),
            rule: Some(rule),
        })
    }

    fn push(&mut self, word: u64) -> Result<(), Stop> {
        self.words.push(word);
        Ok(())
    }
}

impl Machine {
    /// The functions that a walk finds, leaf first, and why it ends.
    fn walk(&mut self, registers: &TrapRegisters) -> (Vec<u64>, Stop) {
        let mut walk = Walk::zeroed();
        walk.cursor.start(registers);
        walk.thread.initial_sp = u64::MAX;
        walk.restart();
        let stop = (0..MAX_STEPS)
            .find_map(|_| walk.step(self).err())
            .expect("a walk ends");
        let functions = frame::decode(&self.words).map(|frame| match frame {
            Frame::Native { offset, .. } => offset.0 / FUNCTION,
            other => panic!("{other:?}"),
        });
        (functions.collect(), stop)
    }
}

/// How a function keeps its frame.
#[derive(Clone, Copy, Debug)]
enum Style {
    /// No frame pointer. It may save `rbp` and use it for something else.
    Plain {
        saves_rbp: bool,
    },
    FramePointer,
    /// A frame pointer and no row, like a JIT's code.
    NoRow,
    /// It keeps the frame's address in `rbx`, like the dynamic linker's resolver.
    InRbx,
    /// It keeps the frame's address on the stack, like OpenSSL's assembly.
    Realigned,
    /// The signal trampoline, as if its caller had been interrupted.
    Signal,
}

fn style() -> impl Strategy<Value = Style> {
    use Style::*;
    let styles = [
        Plain { saves_rbp: false },
        Plain { saves_rbp: true },
        FramePointer,
        NoRow,
        InRbx,
        Realigned,
        Signal,
    ];
    prop::sample::select(styles.to_vec())
}

/// Runs the calls forwards from a root, as a CPU would. Function `n` calls function `n + 1`.
fn call(frames: &[(Style, u64)]) -> (Machine, TrapRegisters) {
    let mut machine = Machine {
        rules: vec![Rule::ROOT],
        ..Machine::default()
    };
    let mut cpu = TrapRegisters {
        rsp: TOP,
        rip: 8,
        rbp: 1,
        rbx: 1,
        ..TrapRegisters::default()
    };
    for &(style, locals) in frames {
        let (cfa, size) = (cpu.rsp, 8 * (locals + 32));
        let caller = cpu;
        let mut store = |address, value| machine.stack.insert(address, value);
        // A call at a function's very end returns to the next function's first byte.
        store(cfa - 8, (caller.rip / FUNCTION + 1) * FUNCTION);
        cpu.rsp = cfa - size;
        let above_sp = Cfa::Offset {
            base: Register::RSP,
            offset: size as i32,
        };
        let rule = match style {
            Style::Plain { saves_rbp: false } => Rule::plain(above_sp),
            Style::Plain { saves_rbp: true } => {
                store(cfa - 24, caller.rbp);
                cpu.rbp = 0xbad;
                Rule::new(above_sp, Saved::Slot(3), Saved::Unchanged)
            }
            Style::FramePointer | Style::NoRow => {
                store(cfa - 16, caller.rbp);
                cpu.rbp = cfa - 16;
                let exact = Rule::new(Rule::FRAME_POINTER.cfa(), Saved::Slot(2), Saved::Unchanged);
                if matches!(style, Style::NoRow) {
                    Rule::NO_ROW
                } else {
                    exact
                }
            }
            Style::InRbx => {
                store(cfa - 16, caller.rbx);
                cpu.rbx = cfa - 16;
                Rule::new(
                    Cfa::Offset {
                        base: Register::RBX,
                        offset: 16,
                    },
                    Saved::Unchanged,
                    Saved::Slot(2),
                )
            }
            Style::Realigned => {
                store(cpu.rsp + 16, cfa - 8);
                Rule::plain(Cfa::Deref {
                    base: Register::RSP,
                    offset: 16,
                    add: 8,
                })
            }
            Style::Signal => {
                let mut saved = [0; 17];
                (saved[10], saved[11], saved[15], saved[16]) =
                    (caller.rbp, caller.rbx, caller.rsp, caller.rip);
                for (index, value) in (0..).zip(saved) {
                    store(cpu.rsp + 40 + 8 * index, value);
                }
                (cpu.rbp, cpu.rbx) = (0xbad, 0xbad);
                Rule::plain(Cfa::Signal)
            }
        };
        cpu.rip = machine.rules.len() as u64 * FUNCTION + 8;
        machine.rules.push(rule);
    }
    (machine, cpu)
}

/// A signal trampoline's frame is given at its return address, which here is the next function.
fn expected(frames: &[(Style, u64)]) -> Vec<u64> {
    let is_signal = |index: usize| matches!(frames.get(index), Some((Style::Signal, _)));
    let shown = |index| {
        index as u64
            + 1
            + u64::from(is_signal(index) && index + 1 < frames.len() && !is_signal(index + 1))
    };
    (0..frames.len()).rev().map(shown).chain([0]).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_walk_finds_the_calls_that_were_made(frames in prop::collection::vec((style(), 0..200u64), 0..40)) {
        let (mut machine, registers) = call(&frames);
        let (found, stop) = machine.walk(&registers);
        let expected = expected(&frames);
        prop_assert_eq!(&found[..], &expected[..found.len()]);
        match stop {
            Stop::Root => prop_assert_eq!(found.len(), expected.len()),
            // Code with no row may have put `rbx` anywhere.
            stop => prop_assert!(stop == Stop::LostRegister && frames.iter().any(|frame| matches!(frame.0, Style::NoRow))),
        }
    }

    #[test]
    fn missing_memory_shortens_a_stack_and_never_changes_it(
        frames in prop::collection::vec((style(), 0..200u64), 1..40),
        hole: prop::sample::Index,
    ) {
        let (mut machine, registers) = call(&frames);
        let address = *machine.stack.keys().nth(hole.index(machine.stack.len())).unwrap();
        machine.stack.remove(&address);
        let (found, stop) = machine.walk(&registers);
        let expected = expected(&frames);
        prop_assert_eq!(&found[..], &expected[..found.len()]);
        prop_assert!(stop != Stop::Root || found.len() == expected.len());
    }

    #[test]
    fn any_rules_over_any_memory_end_within_the_limit(
        rules in prop::collection::vec(any::<u64>(), 8),
        stack in prop::collection::vec(prop_oneof![0..128u64, TOP..TOP + 512, any::<u64>()], 64),
    ) {
        let rules = rules.into_iter().map(|bits| bytemuck::cast::<u64, Rule>(bits & 0xf8_ffff_ffff).with_mark(0));
        let mut machine = Machine { stack: (TOP..).step_by(8).zip(stack).collect(), rules: rules.collect(), words: Vec::new() };
        let (found, _) = machine.walk(&TrapRegisters { rip: 1, rsp: TOP, rbp: TOP + 64, ..TrapRegisters::default() });
        prop_assert!((1..=MAX_FRAMES as usize).contains(&found.len()));
    }
}

#[test]
fn a_stack_past_the_limit_keeps_its_leaf_end() {
    let frames = [(Style::FramePointer, 0); 1500];
    let (mut machine, registers) = call(&frames);
    assert_eq!(
        machine.walk(&registers),
        (expected(&frames)[..1024].to_vec(), Stop::Truncated)
    );
}

#[test]
fn a_plt_stub_has_pushed_a_word_only_past_its_push() {
    for (rip, rsp) in [(FUNCTION + 6, TOP - 8), (FUNCTION + 11, TOP - 16)] {
        let rules = vec![Rule::ROOT, Rule::plain(Cfa::Plt { pushed_at: 11 })];
        let mut machine = Machine {
            stack: [(TOP - 8, 5), (TOP - 16, 999)].into(),
            rules,
            words: Vec::new(),
        };
        assert_eq!(
            machine.walk(&TrapRegisters {
                rip,
                rsp,
                ..TrapRegisters::default()
            }),
            (vec![1, 0], Stop::Root)
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..ProptestConfig::default() })]

    /// The outermost function returns to the start of the root, and no call precedes that.
    #[test]
    fn a_planted_return_address_ends_a_walk_before_it(sizes in prop::collection::vec(0..100u64, 1..20), has_call: bool) {
        let frames = Vec::from_iter(sizes.iter().map(|size| (Style::Plain { saves_rbp: false }, 2 * size)));
        let (mut machine, registers) = call(&frames);
        let direct_call = 0xe8 << 24;
        for function in 1..=frames.len() as u64 {
            let before = if function == 1 && !has_call { 0x9090_9090_9090_9090 } else { direct_call };
            machine.stack.extend([(function * FUNCTION - 8, before), (function * FUNCTION, 0)]);
        }
        let mut expected = expected(&frames);
        expected.truncate(frames.len() + usize::from(has_call));
        prop_assert_eq!(machine.walk(&registers), (expected, Stop::Root));
    }
}
