//! Logs and progress on standard error, and tables and JSON on standard output.

use std::io::{self, IsTerminal, Write};
use std::sync::{LazyLock, OnceLock};
use std::time::{Duration, Instant};

use anyhow::Result;
use chrono::{DateTime, SecondsFormat, Utc};
use comfy_table::{Table, presets};
use indicatif::{
    HumanCount, HumanDuration, MultiProgress, ProgressBar, ProgressDrawTarget, ProgressState, ProgressStyle,
};
use serde::Serialize;
use tracing_subscriber::EnvFilter;

use crate::settings::LogFormat;

const PROGRESS_LINE_EVERY: Duration = Duration::from_secs(5);

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
static DRAWS_BARS: OnceLock<bool> = OnceLock::new();

pub fn start_logging(format: LogFormat, filter: &str) {
    let is_for_people = matches!(format, LogFormat::Text) && io::stderr().is_terminal();
    DRAWS_BARS.get_or_init(|| is_for_people);
    let logs = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::new(format!("refinery_core=error,tokio_postgres=warn,rdkafka=error,{filter}")))
        .with_target(false)
        .with_writer(|| AboveBars);
    match format {
        LogFormat::Text => logs.with_ansi(is_for_people).init(),
        LogFormat::Json => logs.json().flatten_event(true).init(),
    }
}

pub fn report_failure(format: LogFormat, error: &anyhow::Error) {
    match format {
        LogFormat::Text => _ = AboveBars.write_all(format!("error: {error:#}\n").as_bytes()),
        LogFormat::Json => tracing::error!("{error:#}"),
    }
}

struct AboveBars;

impl Write for AboveBars {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        BARS.suspend(|| io::stderr().write_all(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}

/// Long work: a bar on a terminal, and a log line now and then elsewhere.
pub struct Progress {
    bar: ProgressBar,
    started: Instant,
    reported: Instant,
    is_drawn: bool,
}

impl Progress {
    pub fn new(work: &'static str) -> Self {
        let rate = |state: &ProgressState, out: &mut dyn std::fmt::Write| {
            _ = write!(out, "{}", HumanCount(state.per_sec() as u64))
        };
        let style =
            ProgressStyle::with_template("{msg} {wide_bar} {human_pos} of about {human_len}, {rate}/s, {eta} left");
        let style = style.expect("a valid template").with_key("rate", rate);
        let bar =
            ProgressBar::with_draw_target(None, ProgressDrawTarget::hidden()).with_style(style).with_message(work);
        Self { bar, started: Instant::now(), reported: Instant::now(), is_drawn: false }
    }

    pub fn update(&mut self, done: u64, total: u64) {
        self.bar.set_length(total.max(done));
        self.bar.set_position(done);
        if DRAWS_BARS.get() == Some(&true) {
            // Work that ends at once needs no bar.
            if !self.is_drawn && self.started.elapsed() > Duration::from_millis(300) {
                self.is_drawn = true;
                BARS.add(self.bar.clone());
            }
        } else if self.reported.elapsed() >= PROGRESS_LINE_EVERY {
            self.reported = Instant::now();
            let (per_second, left) = (self.bar.per_sec() as u64, HumanDuration(self.bar.eta()).to_string());
            tracing::info!(done, total, per_second, left, "{}", self.bar.message());
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
        if self.is_drawn {
            BARS.remove(&self.bar);
        }
    }
}

/// Prints a line. Unlike `println!`, it returns an error when the reader has gone.
macro_rules! say {
    ($($text:tt)*) => {{
        use std::io::Write;
        writeln!(std::io::stdout(), $($text)*)
    }};
}
pub(crate) use say;

pub fn say_json(value: &impl Serialize) -> Result<()> {
    Ok(say!("{}", serde_json::to_string_pretty(value)?)?)
}

pub fn moment(at: DateTime<Utc>) -> String {
    at.to_rfc3339_opts(SecondsFormat::Secs, true)
}

/// Columns without borders. An empty `header` gives a list of names and values.
pub fn table<R: IntoIterator<Item = String>>(header: &[&str], rows: impl IntoIterator<Item = R>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    if !header.is_empty() {
        table.set_header(header.to_vec());
    }
    table.add_rows(rows.into_iter().map(|row| row.into_iter().map(|cell| printable(&cell)).collect::<Vec<_>>()));
    table.trim_fmt()
}

/// Talent's text must not move the cursor or change the terminal.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}
