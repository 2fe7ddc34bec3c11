//! Medians and ranges over the runs, as a table, JSON and a page.

use std::collections::BTreeMap;

use clap::ValueEnum;
use indicatif::HumanCount;
use serde::Serialize;

use super::Bench;
use super::contender::Contender;
use super::figures::{Figure, RATE, Run};
use super::scratch::Kept;
use crate::terminal::table;

const STYLE: &str = "body{font:15px/1.5 system-ui,sans-serif;max-width:70rem;margin:2rem auto;padding:0 1rem}\
    table{border-collapse:collapse;font-variant-numeric:tabular-nums}svg{max-width:100%;height:auto}\
    td,th{padding:.15rem .7rem;border-bottom:1px solid #ddd;text-align:right}\
    td:first-child{text-align:left}p{white-space:pre-wrap}";

#[derive(Serialize)]
pub struct Entry {
    #[serde(skip)]
    pub contender: Contender,
    name: String,
    description: String,
    pub failure: Option<String>,
    pub kept: Option<Kept>,
    summary: BTreeMap<String, Spread>,
    pub runs: Vec<Run>,
}

#[derive(Serialize)]
struct Spread {
    median: f64,
    min: f64,
    max: f64,
    /// This median over the job's.
    ratio_to_job: Option<f64>,
}

#[derive(Serialize)]
pub struct Report<'a> {
    options: &'a Bench,
    machine: String,
    contenders: Vec<Entry>,
}

impl Entry {
    pub fn new(contender: Contender) -> Self {
        let (name, description) = (contender.name.clone(), contender.description());
        Self { contender, name, description, failure: None, kept: None, summary: BTreeMap::new(), runs: Vec::new() }
    }

    fn is_slice(&self) -> bool {
        self.runs.iter().any(|run| run.is_slice)
    }

    fn cell(&self, key: &str) -> String {
        let Some(Spread { median, min, max, .. }) = self.summary.get(key) else { return String::new() };
        let mark = if self.is_slice() && (key == RATE || key.contains("_lag_")) { "*" } else { "" };
        let range = if min < max { format!(" ({} to {})", rounded(*min), rounded(*max)) } else { String::new() };
        format!("{}{mark}{range}", rounded(*median))
    }
}

impl<'a> Report<'a> {
    pub fn new(options: &'a Bench, machine: String, mut contenders: Vec<Entry>) -> Self {
        let mut of_job = BTreeMap::new();
        for (index, entry) in contenders.iter_mut().enumerate() {
            // One wrong result puts its other runs in doubt.
            entry.runs.retain(|_| entry.failure.is_none());
            for Figure { key, .. } in entry.runs.iter().flat_map(|run| &run.figures) {
                let mut values: Vec<_> = entry.runs.iter().filter_map(|run| run.figure(key)).collect();
                values.sort_by(f64::total_cmp);
                let last = values.len() - 1;
                let median = (values[last / 2] + values[last.div_ceil(2)]) / 2.;
                if index == 0 {
                    of_job.insert(key.clone(), median);
                }
                let ratio_to_job = of_job.get(key).filter(|job| **job > 0.).map(|job| median / job);
                entry.summary.insert(key.clone(), Spread { median, min: values[0], max: values[last], ratio_to_job });
            }
        }
        Self { options, machine, contenders }
    }

    pub fn failed(&self) -> Vec<&str> {
        self.contenders.iter().filter(|entry| entry.failure.is_some()).map(|entry| entry.name.as_str()).collect()
    }

    /// Each contender's run of median rate.
    pub fn typical_runs(&self) -> Vec<(&str, &Run)> {
        let mut typical = Vec::new();
        for entry in &self.contenders {
            let mut runs: Vec<_> = entry.runs.iter().collect();
            runs.sort_by(|a, b| a.events_per_second().total_cmp(&b.events_per_second()));
            typical.extend(runs.get(runs.len() / 2).map(|run| (entry.name.as_str(), *run)));
        }
        typical
    }

    pub fn text(&self) -> String {
        let (header, rows) = self.grid();
        let table = table(&Vec::from_iter(header.iter().map(String::as_str)), rows);
        format!("{}\n\n{table}\n\n{}", self.heading(), self.notes().join("\n"))
    }

    pub fn html(&self, plots: &str) -> String {
        let each = |tag: &str, texts: &[String]| {
            let escaped = texts.iter().map(|text| text.replace('&', "&amp;").replace('<', "&lt;"));
            escaped.map(|text| format!("<{tag}>{text}</{tag}>")).collect::<String>()
        };
        let (header, rows) = self.grid();
        let rows: String = rows.iter().map(|row| format!("<tr>{}</tr>\n", each("td", row))).collect();
        let (heading, header, notes) = (each("p", &[self.heading()]), each("th", &header), each("p", &self.notes()));
        format!(
            "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\"><title>talent-sync bench</title>\n\
             <style>{STYLE}</style>\n<h1>talent-sync bench</h1>\n{heading}\n{plots}\n\
             <table><tr>{header}</tr>\n{rows}</table>\n{notes}</html>\n"
        )
    }

    fn heading(&self) -> String {
        let Bench { workload, live_rate, partitions, runs, .. } = self.options;
        let [scenario, shape] = [workload.scenario.to_possible_value(), workload.shape.to_possible_value()]
            .map(|value| value.expect("no value is hidden").get_name().to_owned());
        let (objects, partitions) = (HumanCount(workload.objects), partitions.unwrap_or_default());
        let over = if *runs > 1 { format!("medians and ranges of {runs} runs") } else { "one run".into() };
        format!(
            "{scenario} of {objects} objects, shape {shape}, seed {}, {partitions} partitions, \
             {live_rate} live events a second; {over}\n{}",
            workload.seed, self.machine
        )
    }

    fn grid(&self) -> (Vec<String>, Vec<Vec<String>>) {
        // A figure that only some runs have goes after the one that it follows there.
        let mut figures: Vec<&Figure> = Vec::new();
        for run in self.contenders.iter().flat_map(|entry| &entry.runs) {
            let mut next = 0;
            for figure in &run.figures {
                next = 1 + figures.iter().position(|known| known.key == figure.key).unwrap_or_else(|| {
                    figures.insert(next, figure);
                    next
                });
            }
        }
        let (mut header, mut rows) =
            (vec![String::new()], Vec::from_iter(figures.iter().map(|it| vec![it.label.clone()])));
        for (index, entry) in self.contenders.iter().enumerate().filter(|(_, entry)| entry.failure.is_none()) {
            header.push(entry.name.clone());
            header.extend((index > 0).then(|| "/ job".into()));
            for (row, Figure { key, .. }) in rows.iter_mut().zip(&figures) {
                let ratio = entry.summary.get(key).and_then(|spread| spread.ratio_to_job);
                row.push(entry.cell(key));
                row.extend((index > 0).then(|| ratio.map(rounded).unwrap_or_default()));
            }
        }
        (header, rows)
    }

    fn notes(&self) -> Vec<String> {
        let note = |(index, entry): (usize, &Entry)| {
            let mut parts = vec![entry.description.clone()];
            let ratio = entry.summary.get(RATE).and_then(|spread| spread.ratio_to_job).filter(|_| index > 0);
            parts.extend(ratio.map(|ratio| format!("the job's rate is {} times this", rounded(1. / ratio))));
            parts.extend(
                entry.is_slice().then(|| "* stopped early: its rate is of a slice, and its lag is extrapolated".into()),
            );
            parts.extend(entry.kept.as_ref().map(Kept::to_string));
            parts.extend(entry.failure.as_ref().map(|failure| format!("NO FIGURES: {failure}")));
            format!("{}: {}", entry.name, parts.join("; "))
        };
        self.contenders.iter().enumerate().map(note).collect()
    }
}

pub fn rounded(value: f64) -> String {
    match value {
        _ if value >= 100. || value.fract() == 0. => HumanCount(value.round() as u64).to_string(),
        10.0.. => format!("{value:.1}"),
        0.1.. => format!("{value:.2}"),
        _ => format!("{value:.3}"),
    }
}
