//! .NET's assemblies: PE images, their metadata and precompiled code, and portable PDBs.
//!
//! All are read piece by piece through a [`Source`], which may be a file or a process's memory.

mod bounds;
mod bundle;
mod image;
mod metadata;
mod names;
mod native_format;
mod pdb;
mod precompiled;
mod schema;
#[cfg(test)]
mod tests;

pub(crate) use self::bounds::{Bounds, Encoding};
pub(crate) use self::bundle::precompiled_images;
pub(crate) use self::image::Image;
pub(crate) use self::metadata::Metadata;
pub(crate) use self::pdb::{Lines, PdbLink, inflate};
pub(crate) use self::precompiled::Precompiled;
use super::source::Source;

/// Time spent in code that the runtime or its compiler puts between methods.
pub(crate) const STUB: &str = "[runtime stub]";

fn read<T: bytemuck::Pod>(source: &dyn Source, offset: u64) -> Option<T> {
    let mut value = T::zeroed();
    source.fill(offset, bytemuck::bytes_of_mut(&mut value))?;
    Some(value)
}

/// Takes one of ECMA-335's compressed integers from the front. Returns how many bits it has, too.
fn compressed_bits(bytes: &mut &[u8]) -> Option<(u32, u32)> {
    let (length, bits) = match bytes.first()?.leading_ones() {
        0 => (1, 7),
        1 => (2, 14),
        2 => (4, 29),
        _ => return None,
    };
    let taken = bytes.split_off(..length)?.iter();
    let value = taken.fold(0, |value, &byte| value << 8 | u32::from(byte));
    Some((value & ((1 << bits) - 1), bits))
}

fn compressed(bytes: &mut &[u8]) -> Option<u32> {
    compressed_bits(bytes).map(|(value, _)| value)
}

/// Reads any bytes as an assembly, a bundle, a PDB and a method's bounds. Returns how many names
/// and lines that gives.
#[doc(hidden)]
pub fn fuzz(bytes: &[u8]) -> usize {
    let mut found = 0;
    let mut images = precompiled_images(&bytes);
    images.extend(Image::in_memory(&bytes, 0));
    let mut all = vec![Metadata::read(&bytes, 0)];
    for image in images.iter().take(4) {
        all.push(image.metadata(&bytes));
        let link = PdbLink::read(&bytes, image);
        let pdb = link.and_then(|link| inflate(&link.packed(&bytes)?));
        found += pdb.map_or(0, |pdb| fuzz_metadata(&pdb, Metadata::read(&pdb, 0)));
        if let Some(code) = Precompiled::read(&bytes, image) {
            let places = (0..bytes.len() as u32).step_by(bytes.len() / 64 + 1);
            found += places.filter_map(|at| code.find(&bytes, at)).count();
        }
    }
    for encoding in [Encoding::Nibbles, Encoding::Packed] {
        let bounds = Bounds::read(&bytes, 0, encoding);
        found += bounds.and_then(|it| it.il_offset(9)).iter().count();
    }
    found + (all.into_iter().map(|it| fuzz_metadata(&bytes, it))).sum::<usize>()
}

fn fuzz_metadata(source: &dyn Source, metadata: Option<Metadata>) -> usize {
    let count = |metadata: &Metadata, row| {
        let line = Lines::read(source, metadata, row).and_then(|it| it.at(9).map(drop));
        metadata.method_name(source, row).iter().count() + line.iter().count()
    };
    metadata.map_or(0, |it| (1..16).map(|row| count(&it, row)).sum())
}
