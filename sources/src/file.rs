//! JSON Lines files of `{"topic": "...", "value": {...}}`: what `import` reads and `log` prints.

use std::borrow::Cow;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
use serde_bytes::Bytes;
use talent_sync_model::chunk::Chunk;
use talent_sync_model::event::text_of;
use talent_sync_model::json::{Misfit, Object, string};
use talent_sync_model::kind::Kind;
use talent_sync_model::log::{Entry, Origin};

const MAX_LINE_BYTES: u64 = 16 << 20;

pub struct EventFile {
    path: PathBuf,
    size_bytes: u64,
    read_bytes: u64,
    reader: BufReader<DecodeReaderBytes<File, Vec<u8>>>,
    /// The line, or the piece of an overlong one, that comes next. Empty at the end.
    line: Vec<u8>,
    line_number: u64,
    is_piece: bool,
    has_line_ended: bool,
}

impl EventFile {
    /// Refuses a file whose first line is not an event.
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
        let size_bytes = file.metadata()?.len();
        let reader = BufReader::with_capacity(1 << 20, DecodeReaderBytesBuilder::new().utf8_passthru(true).build(file));
        let (path, line) = (path.to_owned(), Vec::new());
        let mut file = Self {
            path,
            size_bytes,
            read_bytes: 0,
            reader,
            line,
            line_number: 0,
            is_piece: false,
            has_line_ended: true,
        };
        file.advance()?;
        if file.line.is_empty() {
            bail!("{} holds no events", file.path.display());
        }
        if let Err(cause) = file.parse() {
            let (path, form) = (file.path.display(), r#"{"topic": "talent.chessboard.projects.v1", "value": {...}}"#);
            bail!("{path} is not JSON Lines of events: line {}: {cause}\nEach line must be {form}", file.line_number);
        }
        Ok(file)
    }

    /// 0 for a pipe.
    pub fn size_bytes(&self) -> u64 {
        self.size_bytes
    }

    pub fn read_bytes(&self) -> u64 {
        self.read_bytes
    }

    pub fn next_chunk(&mut self) -> Result<Option<Chunk>> {
        let mut chunk = Chunk::default();
        while !self.line.is_empty() && !chunk.is_full() {
            let line = self.line_number;
            match self.parse() {
                Ok(Line { kind, value }) => {
                    chunk.push(&Entry::Record {
                        kind,
                        origin: Origin::File { line },
                        value: value.as_deref().map(Bytes::new),
                    });
                }
                Err(cause) => {
                    let raw = Bytes::new(self.line.strip_suffix(b"\n").unwrap_or(&self.line));
                    chunk.push(&Entry::BadLine { line, cause: &format!("line {line}: {cause}"), raw });
                }
            }
            self.advance()?;
        }
        Ok((!chunk.is_empty()).then_some(chunk))
    }

    fn parse(&self) -> Result<Line<'_>, String> {
        if self.is_piece { Err("longer than 16 MiB, and kept in pieces".to_owned()) } else { Line::parse(&self.line) }
    }

    /// Moves to the next line that is not blank.
    fn advance(&mut self) -> Result<()> {
        loop {
            self.line.clear();
            let read = self.reader.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut self.line);
            let read = read.with_context(|| format!("cannot read {}", self.path.display()))? as u64;
            let is_line_start = self.has_line_ended;
            self.has_line_ended = read < MAX_LINE_BYTES || self.line.ends_with(b"\n");
            self.is_piece = !(is_line_start && self.has_line_ended);
            self.line_number += u64::from(is_line_start);
            self.read_bytes += read;
            if read == 0 || !self.line.trim_ascii().is_empty() {
                return Ok(());
            }
        }
    }
}

pub struct Line<'a> {
    pub kind: Kind,
    /// `None` is a tombstone.
    pub value: Option<Cow<'a, [u8]>>,
}

impl<'a> Line<'a> {
    pub fn parse(line: &'a [u8]) -> Result<Self, String> {
        Self::read(line).map_err(|misfit| if misfit.field.is_empty() { misfit.cause } else { misfit.to_string() })
    }

    fn read(line: &'a [u8]) -> Result<Self, Misfit> {
        let object = Object::parse(text_of(line.trim_ascii_end())?)?;
        let member = |name| object.member(name).map_err(|misfit| misfit.within(name));
        let required = |name| member(name)?.ok_or_else(|| Misfit::new("required, but absent").within(name));
        let topic = required("topic")?;
        let kind = string(topic).and_then(|topic| Kind::of_topic(&topic)).ok_or_else(|| {
            Misfit::expected(
                "a talent.chessboard.*.v1 or handbooks.after-*-information-update topic, without a prefix",
                topic,
            )
            .within("topic")
        })?;
        let value = match member("valueBase64")? {
            Some(json) => {
                let bytes = string(json).and_then(|text| BASE64_STANDARD.decode(&*text).ok());
                Some(bytes.ok_or_else(|| Misfit::expected("base64", json).within("valueBase64"))?.into())
            }
            None => Some(required("value")?).filter(|json| *json != "null").map(|json| json.as_bytes().into()),
        };
        Ok(Self { kind, value })
    }

    /// Writes the line that [`Line::parse`] reads. A value that is not a JSON object goes as base64.
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        self.write_with("", out)
    }

    /// `members` is JSON that goes before the value, with a comma after each member.
    pub fn write_with(&self, members: impl Display, out: &mut impl Write) -> io::Result<()> {
        write!(out, r#"{{"topic":"{}",{members}"#, self.kind.topic())?;
        let Some(value) = &self.value else { return writeln!(out, r#""value":null}}"#) };
        match text_of(value).ok().filter(|text| Object::parse(text).is_ok()) {
            // In valid JSON a line break can only be white space.
            Some(text) => writeln!(out, r#""value":{}}}"#, text.replace(['\n', '\r'], " ")),
            None => writeln!(out, r#""valueBase64":"{}"}}"#, BASE64_STANDARD.encode(value)),
        }
    }
}
