//! Modules that are laid out as Wasmtime's are. The end-to-end tests have real ones.

use proptest::prelude::*;
use rustix::mm::{MapFlags, MprotectFlags, ProtFlags, mmap_anonymous, mprotect, munmap};

use super::module::{Module, fuzz};
use super::names::GuestNames;
use super::{Modules, host};
use crate::binary::elf::WASMTIME_OS_ABI;

const PAGE: usize = 4096;

fn varints(values: &[usize]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for mut value in values.iter().copied() {
        while value >= 0x80 {
            bytes.push(value as u8 | 0x80);
            value >>= 7;
        }
        bytes.push(value as u8);
    }
    bytes
}

fn symbol(function: usize, name: &str) -> String {
    let short = name.replace(' ', "?");
    format!("wasm[0]::function[{function}]::{short:.96}")
}

/// The name table of one module, whose names start at `offset` in their section.
fn name_table(names: &[String], mut offset: usize) -> Vec<u8> {
    let mut values = vec![names.len()];
    for (function, name) in names.iter().enumerate() {
        values.extend([function, offset, name.len()]);
        offset += name.len();
    }
    varints(&values)
}

/// Function `n` has the first 12 of the 16 bytes at `16 * n` in the second page.
fn module_file(names: &[String]) -> Vec<u8> {
    let (mut symbols, mut strings) = (vec![0; 24], vec![0]);
    for (n, name) in names.iter().enumerate() {
        let name_and_section = 1 << 48 | strings.len() as u64;
        symbols.extend(
            [name_and_section, 16 * n as u64, 12]
                .map(u64::to_le_bytes)
                .concat(),
        );
        strings.extend(symbol(n, name).bytes().chain([0]));
    }
    let titles = "\0.text\0.symtab\0.strtab\0.name.wasm\0.wasmtime.info\0.shstrtab\0";
    let info = [&[0, 4, 1, 9], &name_table(names, 0)[..], &[3, 0, 0]].concat();
    let (code, guest) = (vec![0xcc; PAGE], names.concat().into_bytes());
    let contents = [code, symbols, strings, guest, info, titles.into()];

    let (mut bytes, mut headers) = (vec![0; PAGE], vec![0; 64]);
    for ((title, _), content) in titles.match_indices('\0').zip(contents) {
        // The symbols are of the kind `SHT_SYMTAB`, and link to the strings.
        let (kind, link) = if titles[title + 1..].starts_with(".symtab") {
            (2, 3)
        } else {
            (1, 0)
        };
        let fields = [
            kind << 32 | (title + 1),
            0,
            0,
            bytes.len(),
            content.len(),
            link,
            0,
            0,
        ];
        headers.extend(fields.map(usize::to_le_bytes).concat());
        bytes.extend(content);
    }
    let headers_at = bytes.len();
    bytes[..8].copy_from_slice(&[0x7f, b'E', b'L', b'F', 2, 1, 1, WASMTIME_OS_ABI]);
    bytes[40..48].copy_from_slice(&headers_at.to_le_bytes());
    bytes[60..64].copy_from_slice(&[7, 0, 6, 0]);
    [bytes, headers].concat()
}

#[test]
fn a_module_names_only_the_samples_of_its_own_time() {
    let (access, kind) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE);
    // SAFETY: it is a new mapping.
    let base = unsafe { mmap_anonymous(std::ptr::null_mut(), 3 * PAGE, access, kind) }.unwrap();
    let code = base as u64 + PAGE as u64;
    let mut modules = Modules::new(std::process::id());
    let write = |name: &str| {
        let bytes = module_file(&[name.into()]);
        // SAFETY: the module fits, and nothing else uses the mapping.
        unsafe {
            mprotect(base, 3 * PAGE, MprotectFlags::READ | MprotectFlags::WRITE).unwrap();
            std::ptr::copy(bytes.as_ptr(), base.cast(), bytes.len());
        }
    };
    let publish = |modules: &mut Modules| {
        // SAFETY: as above.
        unsafe { mprotect(code as _, PAGE, MprotectFlags::READ | MprotectFlags::EXEC) }.unwrap();
        modules.remap(host::time::monotonic(), code..code + PAGE as u64);
        host::time::monotonic()
    };
    let name = |modules: &mut Modules, time, until| {
        Some(modules.find(code, time, until)??[0].function.to_string())
    };

    write("first");
    let first = publish(&mut modules);
    assert_eq!(
        name(&mut modules, first, first),
        None,
        "later remaps are not known yet"
    );
    assert_eq!(name(&mut modules, first, u64::MAX).unwrap(), "first");
    write("unread");
    let unread = publish(&mut modules);
    write("third");
    assert_eq!(
        name(&mut modules, unread, u64::MAX),
        None,
        "the next is not executable yet"
    );
    let third = publish(&mut modules);
    let names = [first, unread, third].map(|time| name(&mut modules, time, u64::MAX));
    assert_eq!(names, [Some("first".into()), None, Some("third".into())]);
    // SAFETY: as above.
    unsafe { munmap(base, 3 * PAGE) }.unwrap();
}

#[test]
fn each_module_of_a_component_has_its_own_names() {
    let [first, second] = [["a b", "c d"], ["e f", "g h"]].map(|names| names.map(String::from));
    let info = [name_table(&first, 0), vec![0; 3], name_table(&second, 6)].concat();
    let names = GuestNames::new(b"a bc de fg h", &info);
    assert_eq!(names.best(b"wasm[0]::function[1]::c?d"), b"c d");
    assert_eq!(names.best(b"wasm[1]::function[1]::g?h"), b"g h");
    assert_eq!(names.best(b"wasm[1]::function[1]::x?y"), b"x?y");
    assert_eq!(names.best(b"wasm[1]::function[2]"), b"wasm[1]::function[2]");
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn whole_names_come_back(names in prop::collection::vec("([a-z]{1,30} ){0,6}[a-z]", 2..9)) {
        let bytes = module_file(&names);
        let mut module = Module::find(&&bytes[..], PAGE as u64).unwrap();
        for (start, name) in (0..).step_by(16).zip(&names) {
            prop_assert_eq!(&*module.name(start + 11).unwrap()[0].function, name);
            prop_assert_eq!(module.name(start + 12), None);
        }
    }

    #[test]
    fn damage_never_panics(changes in prop::collection::vec((0..800usize, any::<u8>()), 1..8)) {
        let mut bytes = module_file(&["one".into(), "t w o".into()]);
        for (at, byte) in changes {
            let at = if at < 64 { at } else { bytes.len() + 63 - at };
            bytes[at] = byte;
        }
        fuzz(&bytes);
    }
}
