//! Names and lines for .NET's precompiled code, in an assembly or at the end of a single-file program.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use lru::LruCache;

use super::open_regular;
use crate::binary::dotnet::{Image, PdbLink, Precompiled, inflate, precompiled_images};
use crate::binary::source::Source;
use crate::binary::symbols::protocol::{Answer, Question};
use crate::binary::symbols::{Naming, Symbol};

/// For all files together. .NET's core library takes 1 MiB.
const MAX_BYTES: usize = 24 << 20;
const IMAGE_BYTES: usize = 2048;

struct Assembly {
    image: Image,
    /// Each is read on demand.
    code: OnceCell<Option<Precompiled>>,
    embedded: OnceCell<Option<Vec<u8>>>,
}

/// No file is held open: each question brings its own.
pub struct Assemblies {
    files: LruCache<u128, Vec<Assembly>>,
}

impl Assemblies {
    pub fn new() -> Self {
        Self {
            files: LruCache::unbounded(),
        }
    }

    /// Adds managed code's names to those that `natively` has for an ELF file.
    pub fn answer(
        &mut self,
        question: &Question,
        fds: Vec<OwnedFd>,
        natively: impl FnOnce(Vec<OwnedFd>) -> Answer,
    ) -> Answer {
        let copies: Result<Vec<_>, _> = fds.iter().map(OwnedFd::try_clone).collect();
        let mut answer = natively(fds);
        let mut copies = copies.unwrap_or_default().into_iter();
        let (file, root) = (copies.next().map(File::from), copies.next());
        let Some(file) = file.filter(|_| root.is_some() == question.in_other_root) else {
            return answer;
        };
        let known = self.files.pop(&question.id);
        let assemblies = known.unwrap_or_else(|| {
            Vec::from_iter(precompiled_images(&file).into_iter().map(Assembly::new))
        });
        let Some(first) = assemblies.first() else {
            return answer;
        };
        if first.image.start == 0 {
            answer.naming = Naming::SymbolTable;
        }
        answer
            .places
            .resize(question.offsets.len(), Default::default());
        let path = Path::new(OsStr::from_bytes(&question.path));
        for (&offset, place) in question.offsets.iter().zip(&mut answer.places) {
            let before = assemblies.partition_point(|it| it.image.start <= offset);
            let beside = |name: &str| open_regular(root.as_ref(), &path.with_file_name(name));
            let symbol =
                (assemblies[..before].last()).and_then(|it| it.name(&file, offset, beside));
            place.symbols.extend(symbol);
        }
        self.files.put(question.id, assemblies);
        let bytes = |files: &LruCache<u128, Vec<Assembly>>| -> usize {
            files.iter().flat_map(|it| it.1).map(Assembly::bytes).sum()
        };
        while self.files.len() > 1 && bytes(&self.files) > MAX_BYTES {
            self.files.pop_lru();
        }
        answer
    }
}

impl Assembly {
    fn new(image: Image) -> Self {
        let (code, embedded) = Default::default();
        Self {
            image,
            code,
            embedded,
        }
    }

    fn name(
        &self,
        file: &File,
        offset: u64,
        beside: impl Fn(&str) -> Option<File>,
    ) -> Option<Symbol> {
        let code = self
            .code
            .get_or_init(|| Precompiled::read(file, &self.image));
        let code = code.as_ref()?;
        let found = code.find(file, self.image.address(offset)?)?;
        let lines = PdbLink::read(file, &self.image).and_then(|link| {
            let read = |pdb: &dyn Source| link.lines(pdb, found.row);
            match self.embedded.get_or_init(|| inflate(&link.packed(file)?)) {
                Some(pdb) => read(pdb),
                None => read(&beside(&link.name)?),
            }
        });
        let place = (lines.as_ref()).and_then(|it| it.place(code.il_offset(file, &found)));
        Some(Symbol {
            name: found.name,
            file: place.map(|(file, _)| file.to_string()),
            line: place.map(|(_, line)| line),
            ..Symbol::default()
        })
    }

    fn bytes(&self) -> usize {
        let code = self.code.get().and_then(Option::as_ref);
        let pdb = self.embedded.get().and_then(Option::as_ref);
        IMAGE_BYTES + code.map_or(0, Precompiled::heap_bytes) + pdb.map_or(0, Vec::len)
    }
}
