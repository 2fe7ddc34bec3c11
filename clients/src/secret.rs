//! A password, a key or a URL with one, given directly or in a file.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};

const FILE_MAX_BYTES: u64 = 1 << 20;

/// It cannot be displayed, and its debug form hides it.
#[derive(Clone)]
pub struct Secret(String);

impl Secret {
    /// The value of the setting `flag`, or else the content of the file that `{flag}-file` names,
    /// without its final line break. An empty value counts as none.
    pub fn read(flag: &str, value: Option<&str>, file: Option<&Path>) -> Result<Option<Self>> {
        let value = value.filter(|value| !value.is_empty());
        let Some(file) = file else { return Ok(value.map(|value| Self(value.to_owned()))) };
        ensure!(value.is_none(), "both {flag} and {flag}-file are set, as flags or as variables; keep one");
        // The path is not repeated, as it may be the secret itself, given to the wrong setting.
        Self::from_file(file).map(Some).with_context(|| format!("cannot use the file that {flag}-file names"))
    }

    fn from_file(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        File::open(path)?.take(FILE_MAX_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= FILE_MAX_BYTES, "it is over 1 MiB");
        let text = str::from_utf8(&bytes).ok().context("it is not UTF-8 text")?;
        let text = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
        ensure!(!text.is_empty(), "it is empty");
        Ok(Self(text.to_owned()))
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(secret)")
    }
}
