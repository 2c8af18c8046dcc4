//! Parses `/proc/kallsyms` and `/proc/modules` into compact tables.

use std::io::BufRead;

use crate::host;

const NO_NAME: u32 = u32::MAX;

pub struct Line<'a> {
    pub address: u64,
    kind: u8,
    name: &'a str,
    module: Option<&'a str>,
}

impl<'a> Line<'a> {
    fn parse(line: &'a [u8]) -> Option<Self> {
        let (address, rest) = str::from_utf8(line).ok()?.split_at_checked(16)?;
        let [b' ', kind, b' ', ..] = *rest.as_bytes() else {
            return None;
        };
        let rest = rest.get(3..)?.trim_ascii_end();
        let (name, module) = match rest.strip_suffix(']').and_then(|r| r.split_once("\t[")) {
            Some((name, module)) => (name, Some(module)),
            None => (rest, None),
        };
        Some(Self {
            address: u64::from_str_radix(address, 16).ok()?,
            kind,
            name,
            module,
        })
    }

    fn is_code(&self) -> bool {
        matches!(self.kind, b't' | b'T' | b'w' | b'W')
    }

    /// Padding before a function and the marks around a group of them end a function, and are none.
    fn is_function(&self) -> bool {
        let name = self.name;
        let is_mark = name.starts_with('_')
            && (name.starts_with("__pfx_")
                || name.starts_with("__cfi_")
                || name.ends_with("_text_start")
                || name.ends_with("_text_end")
                || matches!(name, "_stext" | "_text" | "_etext" | "__pi__text"));
        self.is_code() && !is_mark && !name.is_empty()
    }
}

/// Calls `visit` for each well-formed line, until it returns false.
pub fn each_line(mut input: impl BufRead, mut visit: impl FnMut(Line) -> bool) {
    let mut line = Vec::new();
    while input.read_until(b'\n', &mut line).is_ok_and(|n| n > 0) {
        if Line::parse(&line).is_some_and(|line| !visit(line)) {
            break;
        }
        line.clear();
    }
}

/// Functions that each end where the next entry starts. The last entry has no name.
#[derive(Default)]
pub struct Symbols {
    base: u64,
    /// An offset from `base`, and one into `names`.
    entries: Vec<(u32, u32)>,
    /// Each ends in a newline.
    names: String,
}

impl Symbols {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn spans(&self, address: u64) -> bool {
        let end = self.entries.last().map_or(0, |entry| entry.0);
        address.wrapping_sub(self.base) < end.into()
    }

    pub fn find(&self, address: u64) -> Option<&str> {
        let offset = self.offset(address).filter(|_| self.spans(address))?;
        let after = self.entries.partition_point(|entry| entry.0 <= offset);
        let name = self.entries[after.checked_sub(1)?].1;
        self.names.get(name as usize..)?.split('\n').next()
    }

    fn offset(&self, address: u64) -> Option<u32> {
        address.checked_sub(self.base)?.try_into().ok()
    }

    /// Addresses must not decrease. The kernel lists the best of several aliases first.
    fn push(&mut self, address: u64, name: Option<&str>) {
        if self.is_empty() {
            self.base = address;
        }
        let Some(offset) = self.offset(address) else {
            return;
        };
        match self.entries.last() {
            Some(&(last, NO_NAME)) if last == offset => drop(self.entries.pop()),
            Some(&(last, _)) if last >= offset => return,
            _ => {}
        }
        let position = u32::try_from(self.names.len()).unwrap_or(NO_NAME);
        self.entries
            .push((offset, name.map_or(NO_NAME, |_| position)));
        self.names.extend(name.into_iter().flat_map(|n| [n, "\n"]));
    }

    fn finish(mut self) -> Self {
        self.entries.shrink_to_fit();
        self.names.shrink_to_fit();
        self
    }
}

/// Reads the functions between `_stext` and `_etext`, and no further. Empty if addresses are hidden.
pub fn read_image(input: impl BufRead) -> Symbols {
    let mut symbols = Symbols::default();
    each_line(input, |line| {
        // Per-CPU variables come first, with small addresses.
        if line.is_code() && line.module.is_none() && line.address != 0 {
            symbols.push(line.address, line.is_function().then_some(line.name));
        }
        line.name != "_etext"
    });
    symbols.finish()
}

pub struct Module {
    pub name: String,
    base: u64,
    /// Of all its memory, which need not be in one piece; its code comes first.
    size: u64,
    /// `None` until kallsyms has been read for it.
    pub symbols: Option<Symbols>,
}

/// Brings the list up to date with `/proc/modules`, keeping the symbols of modules that stayed.
pub fn update_modules(modules: &mut Vec<Module>, listing: &str) {
    let parse = |line: &str| {
        let mut fields = line.split(' ');
        Some(Module {
            name: fields.next()?.to_owned(),
            size: fields.next()?.parse().ok()?,
            base: u64::from_str_radix(fields.nth(3)?.strip_prefix("0x")?, 16).ok()?,
            symbols: None,
        })
    };
    let mut current: Vec<_> = listing.lines().filter_map(parse).collect();
    current.sort_by_key(|module| module.base);
    for old in modules.drain(..) {
        if let Ok(index) = current.binary_search_by_key(&old.base, |module| module.base)
            && (&current[index].name, current[index].size) == (&old.name, old.size)
        {
            current[index] = old;
        }
    }
    *modules = current;
}

pub fn module_at(modules: &[Module], address: u64) -> Option<&Module> {
    let module = modules[..modules.partition_point(|module| module.base <= address)].last()?;
    (address - module.base < module.size).then_some(module)
}

/// Fills in the modules that have no symbols yet.
pub fn read_modules(input: impl BufRead, modules: &mut [Module]) {
    let mut found = vec![Vec::new(); modules.len()];
    each_line(input, |line| {
        let Some(owner) = line.module else {
            return true;
        };
        if let Some(module) = module_at(modules, line.address)
            && module.name == owner
            && module.symbols.is_none()
            && line.is_code()
        {
            let index = modules.partition_point(|other| other.base <= module.base) - 1;
            let name = line.is_function().then(|| line.name.to_owned());
            found[index].push((line.address, name));
        }
        true
    });
    for (module, mut found) in modules.iter_mut().zip(found) {
        module.symbols.get_or_insert_with(|| {
            found.sort_by_key(|&(address, _)| address);
            let mut symbols = Symbols::default();
            for (address, name) in &found {
                symbols.push(*address, name.as_deref());
            }
            // Nothing says where the last function ends, but its page is the module's own.
            if let Some(&(last, _)) = found.last() {
                symbols.push((last | (host::page_bytes() - 1)).saturating_add(1), None);
            }
            symbols.finish()
        });
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const KALLSYMS: &str = "\
0000000000001000 A cpu_number
ffffffff81000000 T _stext
ffffffff81000000 T startup_64
ffffffff81000040 T __pfx_schedule
ffffffff81000050 T schedule
ffffffff81000050 t schedule_alias
not a line
ffffffff81000100 T _etext
ffffffff82000000 T start_kernel
ffffffffc0001100 t fuse_write\t[fuse]
ffffffffc0001000 t fuse_read\t[fuse]
ffffffffc0003000 d fuse_table\t[fuse]
ffffffffc0008000 t tun_poll\t[tun]
ffffffffc0010000 t bpf_prog_0011223344556677_count\t[bpf]
";
    const FUSE: &str = "fuse 16384 1 - Live 0xffffffffc0001000 (E)\n";
    const TUN: &str = "tun 4096 0 - Live 0xffffffffc0008000\n";

    #[test]
    fn the_image_names_only_what_is_inside_a_function() {
        let image = read_image(KALLSYMS.as_bytes());
        for (address, name) in [
            (0x1000, None),
            (0xffff_ffff_80ff_ffff, None),
            (0xffff_ffff_8100_0000, Some("startup_64")),
            (0xffff_ffff_8100_0044, None),
            (0xffff_ffff_8100_00ff, Some("schedule")),
            (0xffff_ffff_8100_0100, None),
            (0xffff_ffff_8200_0000, None),
        ] {
            assert_eq!(image.find(address), name, "{address:#x}");
        }
    }

    #[test]
    fn hidden_addresses_give_an_empty_image() {
        let hidden = "0000000000000000 T _stext\n0000000000000000 T schedule\n";
        assert!(read_image(hidden.as_bytes()).is_empty());
    }

    #[test]
    fn modules_come_and_go() {
        fn find(modules: &[Module], address: u64) -> Option<&str> {
            module_at(modules, address)?.symbols.as_ref()?.find(address)
        }
        let mut modules = Vec::new();
        update_modules(&mut modules, FUSE);
        read_modules(KALLSYMS.as_bytes(), &mut modules);
        assert_eq!(find(&modules, 0xffff_ffff_c000_10ff), Some("fuse_read"));
        assert_eq!(find(&modules, 0xffff_ffff_c000_2000), None);
        assert_eq!(find(&modules, 0xffff_ffff_c000_8000), None);

        update_modules(&mut modules, &[TUN, FUSE].concat());
        assert_eq!(find(&modules, 0xffff_ffff_c000_1100), Some("fuse_write"));
        read_modules(KALLSYMS.as_bytes(), &mut modules);
        assert_eq!(find(&modules, 0xffff_ffff_c000_8000), Some("tun_poll"));

        update_modules(&mut modules, TUN);
        assert_eq!(find(&modules, 0xffff_ffff_c000_1100), None);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn each_byte_has_its_function(sizes in prop::collection::vec(1..500u64, 1..40)) {
            let mut text = String::new();
            let mut ranges = Vec::new();
            let mut at = 0xffff_ffff_8100_0000u64;
            for (index, size) in sizes.iter().enumerate() {
                text += &format!("{at:016x} t f{index}\n");
                ranges.push((at, at + size - 1, format!("f{index}")));
                at += size;
            }
            let image = read_image((text + &format!("{at:016x} T _etext\n")).as_bytes());
            for (first, last, name) in &ranges {
                prop_assert_eq!(image.find(*first), Some(name.as_str()));
                prop_assert_eq!(image.find(*last), Some(name.as_str()));
            }
            prop_assert_eq!(image.find(at), None);
        }
    }
}
