use std::fs;

use pilotlight_tests::dotnet::{assembly, libraries, versions};
use proptest::collection::vec;
use proptest::prelude::*;

use super::native_format::Section;
use super::*;

fn library(version: &str, name: &str) -> (Vec<u8>, Image) {
    let bytes = fs::read(libraries(version).join(name)).unwrap();
    let image = precompiled_images(&bytes).remove(0);
    (bytes, image)
}

#[test]
fn the_core_librarys_functions_have_names() {
    for version in versions() {
        let (bytes, image) = library(version, "System.Private.CoreLib.dll");
        let code = Precompiled::read(&bytes, &image).unwrap();
        let functions = image.functions(&bytes).unwrap();
        let found = Vec::from_iter(
            functions
                .iter()
                .filter_map(|it| code.find(&bytes, it.start)),
        );
        assert_eq!(found.len(), functions.len(), ".NET {version}");
        for name in [
            "System.String.Concat",
            "System.Collections.Generic.Dictionary<TKey,TValue>.Enumerator.MoveNext",
            "System.Array.Resize<T>",
        ] {
            assert!(found.iter().any(|it| it.name == name), "{name}");
        }
        assert!(!found.iter().any(|it| it.name.ends_with(">d__0.MoveNext")));
        let starts = found
            .iter()
            .filter(|it| code.il_offset(&bytes, it) == Some(0));
        assert!(starts.count() * 10 > found.len() * 8, ".NET {version}");
    }
}

#[test]
fn a_method_has_its_name_and_its_lines() {
    let bytes = fs::read(assembly("Even")).unwrap();
    let image = Image::in_memory(&bytes, 0).unwrap();
    let name = image.metadata(&bytes).unwrap().method_name(&bytes, 1);
    assert_eq!(name.as_deref(), Some("Even.Run"));
    let link = PdbLink::read(&bytes, &image).unwrap();
    let pdb = inflate(&link.packed(&bytes).unwrap()).unwrap();
    let lines = link.lines(&pdb, 1).unwrap();
    let place = |offset| {
        lines
            .place(offset)
            .map(|(file, line)| format!("{file}:{line}"))
    };
    assert_eq!(place(Some(2)).unwrap(), "/tmp/workload-dotnet/Even.cs:3");
    assert_eq!(place(None).unwrap(), "/tmp/workload-dotnet/Even.cs:0");

    let other = fs::read(assembly("Odd")).unwrap();
    let other = PdbLink::read(&other, &Image::in_memory(&other, 0).unwrap()).unwrap();
    assert!(other.lines(&pdb, 1).is_none());
}

#[test]
fn damaged_files_are_read_without_a_panic() {
    let embedded = fs::read(assembly("embedded")).unwrap();
    let pdb = fs::read(assembly("shop").with_extension("pdb")).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    for file in [embedded, pdb, library("8", "System.Web.HttpUtility.dll").0] {
        let (whole, mut changed) = (fuzz(&file), 0);
        assert!(whole > 8, "{whole}");
        for _ in 0..400 {
            let mut damaged = file.clone();
            for _ in 0..random.usize(1..40) {
                let reach = [1024, file.len()][random.usize(..2)];
                damaged[random.usize(..reach)] = [0, 0xff, random.u8(..)][random.usize(..3)];
            }
            changed += usize::from(fuzz(&damaged) != whole);
        }
        assert!(changed > 0);
    }
}

fn nibbles(numbers: impl IntoIterator<Item = u32>) -> Vec<u8> {
    let mut all = Vec::new();
    for number in numbers {
        for group in (0..=number.checked_ilog2().unwrap_or(0) / 3).rev() {
            all.push((number >> (3 * group) & 7) as u8 | if group > 0 { 8 } else { 0 });
        }
    }
    Vec::from_iter(
        all.chunks(2)
            .map(|pair| pair[0] | pair.get(1).unwrap_or(&0) << 4),
    )
}

fn varying(number: u32) -> Vec<u8> {
    match (1..5usize).find(|&length| number >> (7 * length) == 0) {
        Some(length) => {
            (number << length | ((1 << (length - 1)) - 1)).to_le_bytes()[..length].into()
        }
        None => [&[0x0f][..], &number.to_le_bytes()].concat(),
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn bounds_read_back_in_both_encodings(entries in vec((1..500u32, 0..4000u32), 1..60)) {
        let count = entries.len() as u32;
        let plain = entries.iter().flat_map(|&(step, il)| [step, il + 3, 2]);
        let plain = nibbles([count].into_iter().chain(plain));
        let mut packed = nibbles([count, 9, 11]);
        for &(step, il) in &entries {
            packed.extend(&(2 | step << 2 | (il + 3) << 12).to_le_bytes()[..3]);
        }
        for (encoding, body) in [(Encoding::Nibbles, plain), (Encoding::Packed, packed)] {
            let whole = [nibbles([body.len() as u32, 0]), body, vec![0; 12]].concat();
            let (bounds, mut start, mut last) = (Bounds::read(&whole, 0, encoding).unwrap(), 0, None);
            for &(step, il) in &entries {
                start += step;
                prop_assert_eq!(bounds.il_offset(start - 1), last.replace(il));
                prop_assert_eq!(bounds.il_offset(start), last);
            }
        }
    }

    #[test]
    fn numbers_of_any_width_read_back(number in any::<u32>(), shift in 0..32u32) {
        let (number, mut at) = (number >> shift, 0);
        let bytes = varying(number);
        prop_assert_eq!(Section(&bytes).unsigned(&mut at), Some(number));
        prop_assert_eq!(at, bytes.len());
    }

    #[test]
    fn any_bytes_are_read_without_a_panic(bytes in vec(any::<u8>(), 0..300), index in 0..99u32) {
        let section = Section(&bytes);
        let values = section.values().unwrap_or_default();
        prop_assert!(values.len() <= bytes.len() && section.length() as usize <= 16 * bytes.len());
        section.element(index);
        fuzz(&bytes);
    }
}
