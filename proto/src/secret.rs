//! Reads the files with which the two ends of a connection prove who they are.

use std::fs::File;
use std::io::Read;
use std::path::Path;

const MAX_BYTES: u64 = 4 << 20;

/// A file of tokens or of PEM could not be used. The message never holds its content.
#[derive(Debug, thiserror::Error)]
#[error("cannot use {path}: {cause}")]
pub struct SecretError {
    path: String,
    cause: String,
}

impl SecretError {
    pub fn new(path: &Path, cause: impl ToString) -> Self {
        Self {
            path: path.display().to_string(),
            cause: cause.to_string(),
        }
    }
}

/// The lines of a text file, without the spaces around them, whichever editor saved it.
pub fn text(path: &Path) -> Result<String, SecretError> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| SecretError::new(path, error))?;
    if bytes.len() as u64 > MAX_BYTES {
        let cause = format!("it is over {} MiB", MAX_BYTES >> 20);
        return Err(SecretError::new(path, cause));
    }
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let lines = text.split(['\r', '\n']).map(str::trim);
    let lines = lines.filter(|line| !line.is_empty());
    Ok(lines.flat_map(|line| [line, "\n"]).collect())
}

/// The tokens of a file, one a line. There is at least one.
pub fn tokens(path: &Path) -> Result<Vec<String>, SecretError> {
    let tokens = Vec::from_iter(text(path)?.lines().map(str::to_owned));
    let is_plain = |token: &String| token.bytes().all(|byte| byte.is_ascii_graphic());
    if tokens.is_empty() {
        Err(SecretError::new(path, "it holds no token"))
    } else if !tokens.iter().all(is_plain) {
        let cause = "each line has to be one token, in ASCII and without spaces";
        Err(SecretError::new(path, cause))
    } else {
        Ok(tokens)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(content: &[u8]) -> Result<Vec<String>, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, content).unwrap();
        tokens(file.path()).map_err(|error| error.to_string())
    }

    #[test]
    fn tokens_are_read_however_the_file_was_saved() {
        for content in [
            &b"a\nb"[..],
            b"\xef\xbb\xbfa \r\n\r\n\tb\r\n",
            b"a\rb\r",
            b"\xff\xfea\0\r\0\n\0b\0",
            b"\xfe\xff\0a\0\n\0b",
        ] {
            assert_eq!(read(content).unwrap(), ["a", "b"], "{content:?}");
        }
    }

    #[test]
    fn a_bad_file_is_refused_without_its_content() {
        assert!(read(b" \n").unwrap_err().contains("no token"));
        let error = read(b"Bearer hunter2").unwrap_err();
        assert!(error.contains("without spaces") && !error.contains("hunter2"));
    }
}
