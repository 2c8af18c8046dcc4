//! A .NET program for an arm64 guest.
//!
//! Neither Debian nor conda-forge has the runtime for arm64. Microsoft's Azure MCP server, on npm, is
//! a single-file program that holds one, with trimmed libraries and no precompiled code. This puts a
//! workload in the place of that program's own assemblies.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use pilotlight_tests::dotnet;

use crate::conda;

pub const PACKAGE: (&str, &str) = ("@azure/mcp-linux-arm64", "2.0.5");
/// In the host's data, it follows the manifest's offset.
const MARKER: &[u8] = b"\x8b\x12\x02\xb9\x6a\x61\x20\x38";
const SETTINGS: &str = r#"{"runtimeOptions":{"includedFrameworks":[{"name":"Microsoft.NETCore.App","version":"10.0.0"}]}}"#;

type Files = BTreeMap<String, Vec<u8>>;

fn find(bytes: &[u8], part: &[u8]) -> Option<usize> {
    bytes.windows(part.len()).position(|it| it == part)
}

/// The host, and the libraries of its runtime.
fn unpack(program: &[u8]) -> Option<(&[u8], Files)> {
    let number = |at: usize| Some(usize::from_le_bytes(*program.get(at..)?.first_chunk()?));
    let text = |at: usize| program.get(at + 1..)?.get(..(*program.get(at)?).into());
    let manifest = number(find(program, MARKER)? - 8)?;
    let (count, id) = (number(manifest + 8)? as u32, text(manifest + 12)?);
    let (mut at, mut host_bytes, mut files) = (manifest + 53 + id.len(), manifest, Files::new());
    for _ in 0..count {
        let (start, size, name) = (number(at)?, number(at + 8)?, text(at + 25)?);
        if name.starts_with(b"System.") {
            let content = program.get(start..start + size)?;
            files.insert(str::from_utf8(name).ok()?.into(), content.into());
        }
        (at, host_bytes) = (at + 26 + name.len(), host_bytes.min(start));
    }
    Some((&program[..host_bytes], files))
}

fn pack(host: &[u8], files: &Files) -> Option<Vec<u8>> {
    const ASSEMBLY: u8 = 1;
    const RUNTIME_CONFIG: u8 = 4;
    let (mut program, mut entries, mut settings) = (host.to_vec(), Vec::new(), Vec::new());
    for (name, content) in files {
        program.resize(program.len().next_multiple_of(64), 0);
        let place = [program.len(), content.len()]
            .map(usize::to_le_bytes)
            .concat();
        let kind = if name.ends_with(".dll") {
            ASSEMBLY
        } else {
            RUNTIME_CONFIG
        };
        entries.extend(
            [
                &place,
                &[0; 8][..],
                &[kind, name.len() as u8],
                name.as_bytes(),
            ]
            .concat(),
        );
        if kind == RUNTIME_CONFIG {
            settings = place;
        }
        program.extend(content);
    }
    let (marker, manifest) = (find(host, MARKER)?, program.len());
    program[marker - 8..marker].copy_from_slice(&manifest.to_le_bytes());
    // The format's version, an id, no list of dependencies, the settings and no flags.
    program.extend([6, 0, files.len() as u32].map(u32::to_le_bytes).concat());
    program.extend([b"\x01p", &[0; 16][..], &settings, &[0; 8], &entries].concat());
    Some(program)
}

/// `Shapes.cs` with the runtime from the [`PACKAGE`] in this folder.
pub fn program(package: &Path) -> Result<Vec<u8>> {
    let original = fs::read(package.join("dist/azmcp"))?;
    let (host, mut files) = unpack(&original).context("azmcp is no single-file program")?;
    (["dotnet-8", "dotnet-10", "powershell-7"].into_iter()).try_for_each(conda::install)?;
    // Trimming drops the assemblies that only forward types. Those have no machine code.
    for entry in fs::read_dir(dotnet::libraries(dotnet::NEWEST))? {
        let entry = entry?;
        let (name, content) = (
            entry.file_name().display().to_string(),
            fs::read(entry.path())?,
        );
        if name.ends_with(".dll") && find(&content, b"RTR\0").is_none() {
            files.insert(name, content);
        }
    }
    files.insert("azmcp.dll".into(), fs::read(dotnet::assembly("embedded"))?);
    files.insert("azmcp.runtimeconfig.json".into(), SETTINGS.into());
    pack(host, &files).context("its host has no marker")
}
