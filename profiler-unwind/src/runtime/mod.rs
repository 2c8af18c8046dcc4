//! How a language runtime adds its own frames to a walk, and the list of runtimes.
//!
//! The native walk visits a runtime at each frame whose rule has a [mark](Rule::mark), and at each
//! frame in generated code that it has [claimed](crate::instance::CodeRange). If it has a JIT, it
//! also gets the generated code that none has claimed. The frames that the runtime pushes land on
//! the leaf side of that native frame.

pub mod beam;
pub mod dotnet;
pub mod hotspot;
pub mod jsc;
#[cfg(test)]
mod junk;
pub mod lua;
pub mod luajit;
pub mod perl;
pub mod php;
pub mod published;
pub mod python;
pub mod ruby;
pub mod v8;

use bytemuck::{Pod, Zeroable};

use crate::arch::{Cursor, Rule};
use crate::frame::{BinaryId, ScriptWords};
use crate::instance::InstanceData;
use crate::stop::Stop;
use crate::thread_local::{CLibrary, ThreadLocal};
use crate::walk::{MAX_FRAMES, Process, Thread};

pub trait Runtime {
    /// What the agent found out about one binary.
    type Layout: Pod;
    /// Kept from the first visit to the end of the walk. It starts with whatever was there.
    type State: Pod;
    /// Whether frames in unclaimed anonymous memory are visited, with the mark 0.
    const HAS_JIT: bool = false;
    /// Whether it can list its frames without the native stack. If so, it is visited once more
    /// where the native walk fails: see [`Site::is_gap`].
    const HAS_CHAIN: bool = false;
    /// Whether it takes the right to execute from its code while it adds to that. If so, and if it
    /// has a chain, a return address that is in no code is visited as generated code.
    const UNPROTECTS_CODE: bool = false;
    /// Whether its frames' words mean something only inside their own process.
    const PRIVATE: bool = true;

    /// Does a small, fixed amount of work. After an error other than [`Stop::Truncated`], the stack
    /// is incomplete for that reason, and the walk goes on without visiting any runtime. After
    /// [`Stop::Skipped`] it ends with a visit at a gap.
    fn step(
        layout: &Self::Layout,
        state: &mut Self::State,
        visit: &mut Visit<impl Process>,
    ) -> Result<Next, Stop>;
}

/// What the walk is to do after a runtime's step.
#[derive(Clone, Copy, Debug)]
pub enum Next {
    /// Take another step at the same native frame.
    Again,
    /// Push the native frame, and unwind by its own rule.
    Native,
    /// The same, for a frame that is only the runtime's dispatch and is hidden by default.
    Dispatch,
    /// Leave the native frame out, and unwind by this rule.
    Replace(Rule),
    /// The same, from another stack pointer: the frame is the bottom of a coroutine's stack.
    Switch { sp: u64, rule: Rule },
    /// Leave the native frame out, and go on at this return address. The step may have walked any
    /// number of frames by itself.
    Caller { pc: u64, sp: u64, fp: u64 },
    /// Leave the native frame out, and end the walk: nothing beyond it can be trusted.
    End(Stop),
}

/// The mark of code in a library whose runtime is visited only in generated code. Passing it costs
/// no step, and tells the walk whose that code is.
pub const OWNER_MARK: u8 = 0xfe;

/// The native frame that is being visited.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Site {
    /// What to add to an address of the [`Runtime::Layout`]: the address of the binary's code,
    /// less its file offset.
    pub base: u64,
    /// The caller's stack pointer, so that the frame's locals lie from `cursor.sp()` up to here.
    /// Zero if no table gives it.
    pub end: u64,
    /// The rule that gave `end`.
    pub rule: Rule,
    pub binary: BinaryId,
    /// How many steps came before this one, at this frame.
    pub steps: u32,
    pub mark: u64,
}

impl Site {
    pub(crate) const GAP: u64 = 0xff;

    /// Whether there is no native frame, and the runtime is to push all that it has left.
    #[inline(always)]
    pub fn is_gap(&self) -> bool {
        self.mark == Self::GAP
    }
}

/// Everything that a runtime's step may see and do.
pub struct Visit<'a, P> {
    pub site: &'a Site,
    pub cursor: &'a Cursor,
    pub thread: &'a Thread,
    /// True in the first step of a walk, which has to set up the state.
    pub is_first: bool,
    /// Whether the walk may have skipped native frames.
    pub has_guessed: bool,
    pub process: &'a mut P,
    pub(crate) frames: &'a mut u32,
}

impl<P: Process> Visit<'_, P> {
    #[inline(always)]
    pub fn read<T: Pod>(&self, address: u64) -> Result<T, Stop> {
        self.process.read(address).ok_or(Stop::RuntimeUnreadable)
    }

    /// Reads the member at `offset` in the struct at `address`.
    #[inline(always)]
    pub fn field<T: Pod>(&self, address: u64, offset: impl Into<u64>) -> Result<T, Stop> {
        self.read(address.wrapping_add(offset.into()))
    }

    /// That of a frame which ends at `end`, and has stored it where `rule` says.
    #[inline(always)]
    pub fn return_address(&self, end: u64, rule: Rule) -> Result<u64, Stop> {
        let below = rule.return_address_below().ok_or(Stop::RuntimeUnreadable)?;
        Ok(self.cursor.unsigned(self.read(end.wrapping_sub(below))?))
    }

    /// What the runtime's instance has found out about this process, once it has.
    #[inline(always)]
    pub fn instance<T: Pod>(&self) -> Option<&'static T> {
        let key = InstanceData::key(self.thread.image, self.site.binary);
        self.process.instance(key).map(InstanceData::get)
    }

    /// The pointer that one of the binary's thread-locals holds: null until the thread has used it.
    #[inline(always)]
    pub fn thread_local(&self, variable: &ThreadLocal, library: &CLibrary) -> Result<u64, Stop> {
        let found = variable.address(self.site.base, self.thread.pointer, library, &*self.process);
        found?.map_or(Ok(0), |address| self.read(address))
    }

    /// Pushes one frame for the agent's reader: 34 bits of `small`, and up to three words.
    #[inline(always)]
    pub fn push<const N: usize>(&mut self, small: u64, words: [u64; N]) -> Result<(), Stop> {
        if *self.frames >= MAX_FRAMES {
            return Err(Stop::Truncated);
        }
        *self.frames += 1;
        self.process
            .push(ScriptWords::header::<N>(self.site.binary, small))?;
        for word in words {
            self.process.push(word)?;
        }
        Ok(())
    }
}

/// The value of the `RUNTIMES` map: which runtime a binary holds, and its layout.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct RuntimeInfo {
    kind: u64,
    layout: [u64; 31],
}

/// A [`Runtime`] that is in the list below.
pub trait Listed: Runtime {
    const KIND: u64;
}

impl RuntimeInfo {
    pub fn new<R: Listed>(layout: &R::Layout) -> Self {
        const { assert!(size_of::<R::Layout>() <= size_of::<[u64; 31]>()) };
        let mut info = Self {
            kind: R::KIND,
            layout: [0; 31],
        };
        bytemuck::bytes_of_mut(&mut info.layout)[..size_of::<R::Layout>()]
            .copy_from_slice(bytemuck::bytes_of(layout));
        info
    }

    #[inline(always)]
    fn layout<L: Pod>(&self) -> &L {
        const { assert!(size_of::<L>() <= size_of::<[u64; 31]>() && align_of::<L>() <= 8) };
        // SAFETY: it fits and is aligned, and any bytes are a valid `L`.
        unsafe { &*self.layout.as_ptr().cast() }
    }

    #[inline(always)]
    pub(crate) fn kind(&self) -> u64 {
        self.kind
    }

    /// One of [`STEPS`].
    pub fn step_name(&self) -> &'static str {
        let index = (self.kind as usize).wrapping_sub(1);
        STEPS.get(index).copied().unwrap_or_default()
    }

    pub const fn step_of<R: Listed>() -> &'static str {
        STEPS[R::KIND as usize - 1]
    }

    /// A bit that is this runtime's alone.
    #[inline(always)]
    pub(crate) fn bit(&self) -> u32 {
        1 << (self.kind & 31)
    }
}

/// Gives each runtime its kind and its state, and chooses among their steps.
macro_rules! runtimes {
    ($($module:ident::$runtime:ident,)*) => {
        #[repr(u64)]
        enum Kind {
            Native,
            $($runtime,)*
        }

        /// The names of the runtimes' steps, in the order of their kinds.
        pub const STEPS: &[&str] = &[$(stringify!($module)),*];

        /// Kinds run from 1 to this. Each has a bit of a `u32`.
        pub const MAX_KIND: u64 = [$(Kind::$runtime),*].len() as u64;
        const _: () = assert!(Kind::Native as u64 == 0 && MAX_KIND < 32);

        $(impl Listed for $module::$runtime {
            const KIND: u64 = Kind::$runtime as u64;
        })*

        /// One state for each runtime, since a stack can pass through several.
        #[derive(Clone, Copy, Pod, Zeroable)]
        #[repr(C)]
        pub struct States {
            $($module: <$module::$runtime as Runtime>::State,)*
        }

        impl States {
            /// The start and size of one kind's state, in bytes.
            pub(crate) const fn place(kind: u64) -> (usize, usize) {
                $(if kind == $module::$runtime::KIND {
                    let size = size_of::<<$module::$runtime as Runtime>::State>();
                    return (core::mem::offset_of!(Self, $module), size);
                })*
                (0, 0)
            }
        }

        impl RuntimeInfo {
            #[inline(always)]
            pub fn has_jit(&self) -> bool {
                false $(|| (self.kind == $module::$runtime::KIND && $module::$runtime::HAS_JIT))*
            }

            #[inline(always)]
            pub fn has_chain(&self) -> bool {
                false $(|| (self.kind == $module::$runtime::KIND && $module::$runtime::HAS_CHAIN))*
            }

            #[inline(always)]
            pub(crate) fn unprotects_code(&self) -> bool {
                false $(|| (self.kind == $module::$runtime::KIND && $module::$runtime::UNPROTECTS_CODE))*
            }

            #[inline(always)]
            pub(crate) fn is_private(&self) -> bool {
                false $(|| (self.kind == $module::$runtime::KIND && $module::$runtime::PRIVATE))*
            }

            #[inline(always)]
            pub(crate) fn step(
                &self,
                kind: u64,
                states: &mut States,
                visit: &mut Visit<impl Process>,
            ) -> Result<Next, Stop> {
                match kind {
                    $($module::$runtime::KIND if self.kind == kind => {
                        $module::$runtime::step(self.layout(), &mut states.$module, visit)
                    })*
                    _ => Err(Stop::RuntimeUnread),
                }
            }
        }
    };
}

/// Passes the list of runtimes to a macro. The size of each one's state is a multiple of eight.
#[macro_export]
macro_rules! with_runtimes {
    ($user:ident) => {
        $user! {
            published::Published,
            python::Python,
            php::Php,
            v8::V8,
            hotspot::HotSpot,
            dotnet::Dotnet,
            ruby::Ruby,
            perl::Perl,
            luajit::LuaJit,
            lua::Lua,
            beam::Beam,
            jsc::Jsc,
        }
    };
}

with_runtimes!(runtimes);
