//! `--max-cpu`, `--max-memory` and the least privileges.
