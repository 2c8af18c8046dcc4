//! A profile in memory, and the file formats.
