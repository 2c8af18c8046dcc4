//! Names for kernel addresses: the kernel image and modules. BPF programs are left to `jit`.
//!
//! `/proc/kallsyms` gives no sizes, so a name is used only within bounds known from elsewhere:
//! `_etext` for the image, and `/proc/modules` for a module.

mod kallsyms;

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};

use super::demangle;
use kallsyms::{Module, Symbols};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelSymbol {
    pub name: String,
    /// The module's name, `bpf` for a BPF program, or `None` for the kernel image.
    pub module: Option<String>,
}

#[derive(Default)]
pub struct Kernel {
    /// Read at first use; empty if addresses are hidden.
    image: Option<Symbols>,
    modules: Vec<Module>,
}

impl Kernel {
    pub fn name(&mut self, addresses: &[u64]) -> Vec<Option<KernelSymbol>> {
        if addresses.is_empty() {
            return Vec::new();
        }
        let image = self.image.get_or_insert_with(read_image);
        if image.is_empty() {
            return vec![None; addresses.len()];
        }
        let outside: Vec<u64> = (addresses.iter().copied())
            .filter(|&address| !image.spans(address))
            .collect();
        if !outside.is_empty() {
            self.refresh(&outside);
        }
        addresses.iter().map(|&at| self.find(at)).collect()
    }

    fn find(&self, address: u64) -> Option<KernelSymbol> {
        let (name, module) = if let Some(name) = self.image.as_ref()?.find(address) {
            (name, None)
        } else {
            let module = kallsyms::module_at(&self.modules, address)?;
            (module.symbols.as_ref()?.find(address)?, Some(&*module.name))
        };
        Some(KernelSymbol {
            name: demangle(name).into_owned(),
            module: module.map(str::to_owned),
        })
    }

    /// Listing what is loaded is cheap. Reading kallsyms is not, so that waits until an address
    /// lies in something new.
    fn refresh(&mut self, addresses: &[u64]) {
        let listing = fs::read("/proc/modules").unwrap_or_default();
        kallsyms::update_modules(&mut self.modules, &String::from_utf8_lossy(&listing));
        let is_new = |&address: &u64| {
            kallsyms::module_at(&self.modules, address)
                .is_some_and(|module| module.symbols.is_none())
        };
        if addresses.iter().any(is_new)
            && let Ok(lines) = open_kallsyms()
        {
            kallsyms::read_modules(lines, &mut self.modules);
        }
    }
}

fn open_kallsyms() -> io::Result<impl BufRead> {
    File::open("/proc/kallsyms").map(|file| BufReader::with_capacity(64 << 10, file))
}

fn read_image() -> Symbols {
    match open_kallsyms().map(kallsyms::read_image) {
        Ok(symbols) if !symbols.is_empty() => return symbols,
        Ok(_) => tracing::warn!(
            "kernel frames will have no names: /proc/kallsyms hides addresses; \
             grant CAP_SYSLOG, and set the sysctl kernel.kptr_restrict to 0 or 1"
        ),
        Err(error) => {
            tracing::warn!("kernel frames will have no names: cannot read /proc/kallsyms: {error}");
        }
    }
    Symbols::default()
}

/// Reads any bytes as both kallsyms and the list of modules, and looks up a few addresses.
pub fn fuzz_kallsyms(bytes: &[u8]) -> usize {
    let mut kernel = Kernel {
        image: Some(kallsyms::read_image(bytes)),
        ..Kernel::default()
    };
    kallsyms::update_modules(&mut kernel.modules, &String::from_utf8_lossy(bytes));
    kallsyms::read_modules(bytes, &mut kernel.modules);
    let mut addresses = vec![0, 0x1000, 0xffff_ffff_8100_0010, u64::MAX];
    kallsyms::each_line(bytes, |line| {
        addresses.push(line.address);
        true
    });
    addresses.iter().filter_map(|&at| kernel.find(at)).count()
}
