//! A crate with enough generic code to keep rustc and LLVM busy.

use std::collections::{BTreeMap, HashMap};

macro_rules! catalogues {
    ($($name:ident: $key:ty),*) => {$(
        pub fn $name(keys: &[$key]) -> String {
            let mut counts = HashMap::new();
            for key in keys {
                *counts.entry(key.clone()).or_insert(0) += 1;
            }
            format!("{:?}", counts.into_iter().collect::<BTreeMap<_, u32>>())
        }
    )*};
}

catalogues!(numbers: u64, words: String, lists: Vec<u16>);
