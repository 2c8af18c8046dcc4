//! What differs between the versions of .NET.

use std::collections::BTreeMap;

use profiler_unwind::runtime::dotnet::Layout;
use profiler_unwind::runtime::dotnet::method::Path;

use crate::binary::dotnet::Encoding;

#[derive(Clone, Copy)]
pub(super) struct Build {
    major: u32,
    pub layout: Layout,
    /// From a `Module` to its file's path, in UTF-16.
    pub path: Path,
    /// From one that the program has emitted to a copy of its metadata, and how far into that it is.
    pub emitted: (Path, u64),
    /// The fixed part of a `PatchpointInfo`, and where it has its number of locals.
    pub patchpoints: (u64, u64),
    pub bounds: Encoding,
}

const fn member(offset: u16) -> Path {
    Path([offset, 0, 0, 0])
}

const fn layout(image: Path, dynamic_name: u64) -> Layout {
    Layout {
        globals: 0,
        image,
        dynamic_name,
    }
}

const BUILDS: [Build; 3] = [
    Build {
        major: 8,
        // m_pPEAssembly, m_PEImage, m_pLayouts[IMAGE_LOADED], m_base
        layout: layout(Path([272, 8, 120, 8]), 24),
        // m_pPEAssembly, m_PEImage, m_path
        path: Path([272, 8, 16, 0]),
        // m_pDynamicMetadata, which is an SBuffer
        emitted: (Path([1688, 16, 0, 0]), 0),
        patchpoints: (32, 8),
        bounds: Encoding::Nibbles,
    },
    Build {
        major: 9,
        layout: layout(member(288), 32),
        path: member(272),
        emitted: (member(1120), 4),
        patchpoints: (32, 8),
        bounds: Encoding::Nibbles,
    },
    Build {
        major: 10,
        layout: layout(member(224), 32),
        path: member(200),
        emitted: (member(840), 4),
        patchpoints: (40, 16),
        bounds: Encoding::Packed,
    },
];

impl Build {
    pub fn row([major, minor, _]: [u32; 3]) -> Result<Self, String> {
        let row = BUILDS.into_iter().find(|row| row.major == major);
        row.ok_or_else(|| {
            let known = BUILDS.map(|row| row.major.to_string()).join(", ");
            format!(
                ".NET {major}.{minor} is not one of {known}; start it with \
                 DOTNET_PerfMapEnabled=1 for names"
            )
        })
    }

    /// What a binary says of its `Module` holds over the row.
    pub fn described(mut self, globals: u64, module: &BTreeMap<String, u16>) -> Self {
        self.layout.globals = globals;
        for (name, path) in [
            ("Base", &mut self.layout.image),
            ("Path", &mut self.path),
            ("DynamicMetadata", &mut self.emitted.0),
        ] {
            *path = module.get(name).map_or(*path, |&offset| member(offset));
        }
        self
    }
}
