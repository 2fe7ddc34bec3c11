//! Text from Talent.

use std::ops::Deref;

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

/// Text that Postgres can store: it holds no U+0000.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Text(CompactString);

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        Self(if text.contains('\0') { text.split('\0').collect() } else { text.into() })
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

/// A flat's number or section: text, which Talent may send as a number.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Designation(pub Text);

/// The start of `text`, short and free of control characters, for a message or a metric's label.
pub fn excerpt(text: &str) -> String {
    const MAX_CHARS: usize = 64;
    let mut chars = text.chars().map(|c| if c.is_control() { char::REPLACEMENT_CHARACTER } else { c });
    let mut excerpt: String = chars.by_ref().take(MAX_CHARS).collect();
    excerpt.extend(chars.next().map(|_| '…'));
    excerpt
}
