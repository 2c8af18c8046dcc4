//! One Ruby process. Its frames are named from the strings that the kernel has copied.

use std::sync::Arc;

use profiler_model::Language;
use profiler_unwind::frame::Frame;
use profiler_unwind::memory::Memory;
use profiler_unwind::runtime::ruby::{Absent, flag, part, part_key};

use super::service;
use crate::runtimes::{Functions, Instance, NamedFrame, Sources};

pub(super) struct Attached {
    pub pid: u32,
}

impl Instance for Attached {
    fn service_name(&self) -> Option<String> {
        service::name(self.pid)
    }

    fn name(&mut self, frame: Frame, sources: &Sources) -> Option<Functions> {
        let frame = frame.script()?;
        let is = |flag| frame.small & flag != 0;
        if is(flag::COMPILED) {
            return Some(Functions::default());
        }
        let [key, lines, absent] = frame.words;
        let text = |part| {
            sources.text(part_key(key, part)).or_else(|| {
                let (address, length) = Absent(absent).place(part)?;
                let mut bytes = vec![0; length];
                (sources.read_bytes(address, &mut bytes))
                    .then(|| String::from_utf8_lossy(&bytes).into())
            })
        };
        let mut function = text(part::NAME)?;
        if is(flag::HAS_CLASS) {
            function = qualified(&function, &text(part::CLASS)?, is(flag::SINGLETON)).into();
        }
        let file = match is(flag::C_METHOD) {
            true => Arc::default(),
            false => text(part::FILE)?,
        };
        Some(Arc::new([NamedFrame {
            file,
            line: lines as u32,
            start_line: (lines >> 32) as u32,
            ..NamedFrame::new(function, Language::Ruby)
        }]))
    }
}

/// Puts the class into a label, as Ruby's backtraces do from 3.4.
pub(super) fn qualified(label: &str, class: &str, is_singleton: bool) -> String {
    let is_block = label.starts_with("block ");
    let method = (label.split_once(" in ").filter(|_| is_block)).map_or(label, |(_, rest)| rest);
    // `define_method` makes a method of a block in `<class:Cart>`. `<=>` is a method.
    let is_body = method == "singleton class"
        || (method.strip_prefix('<')).is_some_and(|rest| rest.starts_with(char::is_alphabetic));
    // A class that no constant leads to has an address in its name.
    if is_body || class.starts_with("#<") {
        return label.to_owned();
    }
    let blocks = &label[..label.len() - method.len()];
    let joint = if is_singleton { '.' } else { '#' };
    format!("{blocks}{class}{joint}{method}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_methods_get_a_class() {
        for (label, class, is_singleton, expected) in [
            ("price", "Shop::Cart", false, "Shop::Cart#price"),
            ("find", "Cart", true, "Cart.find"),
            ("<=>", "Cart", false, "Cart#<=>"),
            ("block", "Cart", false, "Cart#block"),
            ("block in <<", "Cart", false, "block in Cart#<<"),
            (
                "block (2 levels) in a",
                "B",
                true,
                "block (2 levels) in B.a",
            ),
            ("block in <class:A>", "A", false, "block in <class:A>"),
            ("price", "#<Module:0x1>::Cart", false, "price"),
        ] {
            assert_eq!(qualified(label, class, is_singleton), expected);
        }
    }
}
