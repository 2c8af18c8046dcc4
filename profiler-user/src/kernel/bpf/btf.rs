//! The offsets of kernel struct members, from the running kernel's BTF.

use anyhow::{Result, anyhow};
use btf_rs::{Btf, Struct, Type};
use profiler_unwind::kernel::Field;

const PATH: &str = "/sys/kernel/btf/vmlinux";

pub(crate) struct KernelTypes {
    /// One for each [`Field`], in order.
    pub offsets: Vec<u32>,
    /// The places in `offsets` of those that the kernel lacks, and that something needs.
    pub missing: Vec<usize>,
    btf: Btf,
}

impl KernelTypes {
    /// Its id.
    pub fn function(&self, name: &str) -> Option<u32> {
        let is_function = |&id: &u32| matches!(self.btf.resolve_type_by_id(id), Ok(Type::Func(_)));
        self.btf
            .resolve_ids_by_name(name)
            .ok()?
            .into_iter()
            .find(is_function)
    }

    /// Each that eBPF can attach to has a type of its own.
    pub fn has_tracepoint(&self, name: &str) -> bool {
        let ids = self.btf.resolve_ids_by_name(&format!("btf_trace_{name}"));
        ids.is_ok_and(|ids| !ids.is_empty())
    }
}

pub(crate) fn kernel_types() -> Result<KernelTypes> {
    let btf = std::fs::read(PATH).map_err(anyhow::Error::from);
    let btf = btf.and_then(|bytes| Ok(Btf::from_bytes(&bytes)?)).map_err(|error| {
        anyhow!(
            "cannot read the kernel's BTF at {PATH} ({error}): mount /sys, or boot a kernel built \
             with CONFIG_DEBUG_INFO_BTF=y"
        )
    })?;
    let find = |path: &&str| {
        if path.is_empty() {
            Some(Field::ABSENT)
        } else {
            offset(&btf, path)
        }
    };
    let found = Vec::from_iter(Field::PATHS.iter().map(|paths| paths.iter().find_map(find)));
    Ok(KernelTypes {
        offsets: found.iter().map(|it| it.unwrap_or(Field::ABSENT)).collect(),
        missing: (0..found.len())
            .filter(|&index| found[index].is_none())
            .collect(),
        btf,
    })
}

fn offset(btf: &Btf, path: &str) -> Option<u32> {
    let mut names = path.split('.');
    let types = btf.resolve_types_by_name(names.next()?).ok()?;
    let mut outer = types
        .into_iter()
        .find(|found| matches!(found, Type::Struct(_)))?;
    let mut bits = 0;
    for name in names {
        let (at, inner) = member(btf, &aggregate(btf, outer)?, name)?;
        (bits, outer) = (bits + at, inner);
    }
    Some(bits / 8)
}

/// The struct or union behind any typedefs and qualifiers.
fn aggregate(btf: &Btf, of: Type) -> Option<Struct> {
    match of {
        Type::Struct(members) | Type::Union(members) => Some(members),
        Type::Typedef(_) | Type::Const(_) | Type::Volatile(_) => {
            aggregate(btf, btf.resolve_chained_type(of.as_btf_type()?).ok()?)
        }
        _ => None,
    }
}

/// A member's offset in bits and its type, looking inside anonymous members too.
fn member(btf: &Btf, outer: &Struct, name: &str) -> Option<(u32, Type)> {
    outer.members.iter().find_map(|candidate| {
        let own = btf.resolve_name(candidate).unwrap_or_default();
        let of = || btf.resolve_chained_type(candidate).ok();
        let (inside, found) = match own.as_str() {
            "" => member(btf, &aggregate(btf, of()?)?, name)?,
            own if own == name => (0, of()?),
            _ => return None,
        };
        Some((candidate.bit_offset() + inside, found))
    })
}
