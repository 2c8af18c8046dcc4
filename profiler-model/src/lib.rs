//! A profile in memory, and the file formats that it is written in.
//!
//! Everything that repeats (strings, frames, stacks, label sets) is interned in [`Tables`], so a
//! [`Sample`] is a few ids. An id belongs to the profile that issued it.
//!
//! ```
//! use profiler_model::{Ending, Language, LabelsId, Location, Measure, Profile, label};
//!
//! let mut profile = Profile::new(Measure::cpu_clock(10_000_000));
//! let tables = &mut profile.tables;
//! let main = tables.add_function("main", "main.c", 3);
//! let main = tables.add_location(Location::named(main, 5, Language::Native));
//! let stack = tables.add_stack(vec![main], Ending::Complete);
//! let process = tables.add_labels([(label::PROCESS_NAME, "demo")]);
//! profile.add_sample(stack, process, LabelsId::EMPTY, None, 1);
//! assert_eq!(profile.quality().samples, 1);
//! ```

pub mod analysis;
mod copy;
mod demangle;
pub mod format;
mod frame;
pub mod java;
pub mod label;
mod language;
mod link;
mod measure;
mod pattern;
mod price;
mod profile;
mod quality;
mod reduce;
mod room;
mod selector;
mod signal;
mod tables;
mod transform;

pub use copy::Copier;
pub use demangle::demangle;
pub use frame::Frame;
pub use language::Language;
pub use link::Link;
pub use measure::{Kind, Quantity};
pub use price::Price;
pub use profile::{Measure, Mode, Profile, Sample, Window};
pub use quality::Quality;
pub use reduce::merge_smallest;
pub use room::{NoRoom, Room};
pub use selector::{Matcher, Selector, SelectorError};
pub use signal::Signal;
pub use tables::{
    Ending, Function, FunctionId, LabelsId, Line, Location, LocationId, Module, ModuleId, Stack,
    StackId, StrId, Tables,
};
pub use transform::MergeError;
