//! The content of compressed sections.

use std::io::{self, Read};

use object::elf::{ELFCOMPRESS_ZLIB, ELFCOMPRESS_ZSTD};

/// Reads what follows a section's compression header, whose `ch_type` is `format`. It stops at
/// `size` bytes, however many the stream holds. `None` is an unknown format.
pub fn unpacked<'a>(
    format: u32,
    packed: impl Read + 'a,
    size: u64,
) -> io::Result<Option<impl Read + 'a>> {
    let content: Box<dyn Read> = match format {
        ELFCOMPRESS_ZLIB => Box::new(flate2::read::ZlibDecoder::new(packed)),
        ELFCOMPRESS_ZSTD => Box::new(zstd::Decoder::new(packed)?),
        _ => return Ok(None),
    };
    Ok(Some(content.take(size)))
}
