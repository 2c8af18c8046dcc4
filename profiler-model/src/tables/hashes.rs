//! Tells equal stacks of different tables, without looking up each frame.

use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::{Ending, Function, Line, LocationId, StrId, Tables};

impl Tables {
    /// For each stack, by its [index](StackId::index), a hash of all that it stands for. With one
    /// `seed`, equal stacks of any tables have equal hashes.
    pub fn stack_hashes(&self, seed: u64) -> Vec<u128> {
        let mut bytes = Vec::new();
        let mut hash = |words: &mut dyn FnMut(&mut Vec<u8>)| {
            bytes.clear();
            words(&mut bytes);
            xxh3_128_with_seed(&bytes, seed).to_le_bytes()
        };
        let text = |text: &str| xxh3_128_with_seed(text.as_bytes(), seed).to_le_bytes();
        let strings = Vec::from_iter(self.strings.iter().map(|it| text(it)));
        let string = |id: StrId| &strings[id.index()];
        let locations = Vec::from_iter((0..).map(LocationId).zip(&self.locations).map(
            |(id, location)| {
                hash(&mut |out| {
                    out.extend(location.address.to_le_bytes());
                    out.extend([
                        location.language as u8,
                        location.runtime_internal.into(),
                        location.module.is_some().into(),
                    ]);
                    out.extend(string(self.foreign_type(id).unwrap_or(StrId::EMPTY)));
                    for module in location.module.map(|id| self[id]).iter() {
                        out.extend([*string(module.path), *string(module.build_id)].as_flattened());
                    }
                    for &Line { function, line } in &location.lines {
                        let Function {
                            name,
                            file,
                            start_line,
                        } = self[function];
                        out.extend([*string(name), *string(file)].as_flattened());
                        out.extend([start_line, line].map(u32::to_le_bytes).as_flattened());
                    }
                })
            },
        ));
        let stacks = self.stacks.iter().map(|stack| {
            hash(&mut |out| {
                match stack.ending {
                    Ending::Complete => out.push(0),
                    Ending::Truncated => out.push(1),
                    Ending::Incomplete(reason) => out.extend([2].iter().chain(string(reason))),
                }
                (stack.locations.iter()).for_each(|id| out.extend(&locations[id.index()]));
            })
        });
        stacks.map(u128::from_le_bytes).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::Location;

    /// Adds a stack that differs from the usual one in one part.
    fn variant(tables: &mut Tables, part: u32) -> usize {
        let number = |own| u32::from(part == own);
        let text = |own| ["a", "b"][number(own) as usize];
        let module = tables.add_module(text(0), text(1));
        let function = tables.add_function(text(2), text(3), number(4));
        let location = Location {
            module: (part != 5).then_some(module),
            address: number(6).into(),
            lines: vec![
                Line {
                    function,
                    line: number(7)
                };
                1 + number(8) as usize
            ],
            runtime_internal: part == 9,
            ..Location::default()
        };
        let frame_type = match part {
            10 => "php",
            11 => "zig",
            _ => "native",
        };
        let location = tables.add_typed_location(location, frame_type);
        let ending = match part {
            12 => Ending::Truncated,
            13 | 14 => Ending::Incomplete(tables.add_string(text(14))),
            _ => Ending::Complete,
        };
        (tables.add_stack(vec![location; 1 + number(15) as usize], ending)).index()
    }

    #[test]
    fn a_hash_follows_each_part_of_a_stack_and_no_id() {
        let hashes = (0..=16).map(|part| {
            let [mut bare, mut used] = [(); 2].map(|()| Tables::default());
            let other = used.add_function("x", "y", 9);
            let other = used.add_location(Location::named(other, 9, crate::Language::Php));
            used.add_stack(vec![other], Ending::Complete);
            let [first, second] = [&mut bare, &mut used].map(|tables| {
                let index = variant(tables, part);
                tables.stack_hashes(7)[index]
            });
            assert_eq!(first, second);
            first
        });
        assert_eq!(BTreeSet::from_iter(hashes).len(), 17);
    }
}
