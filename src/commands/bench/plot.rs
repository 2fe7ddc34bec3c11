//! Lag and backlog over time, as one SVG image.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::coord::ranged1d::{AsRangedCoord, ValueFormatter};
use plotters::prelude::*;

use super::figures::{Curve, Run};
use super::report::rounded;

const PANEL: (u32, u32) = (900, 280);
/// Beside each panel, where it hides no curve.
const LEGEND_WIDTH: u32 = 240;
/// Okabe and Ito's, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
];

pub fn svg(runs: &[(&str, &Run)]) -> Result<String> {
    let curves = |of: fn(&Run) -> &Curve, if_slice: &str| {
        let label = |name: &str, run: &Run| format!("{name}{}", if run.is_slice { if_slice } else { "" });
        Vec::from_iter(runs.iter().map(|(name, run)| (label(name, run), of(run).clone())))
    };
    let lags = [
        ("Worst lag of live events to Postgres, ms", curves(|run| &run.postgres_lag_ms, " (extrapolated)")),
        ("Worst lag of live events to the topic, ms", curves(|run| &run.topic_lag_ms, " (extrapolated)")),
    ];
    let backlog = curves(|run| &run.backlog_events, " (a slice)");
    let greatest = |curves: &[(String, Curve)], of: fn(&(f64, f64)) -> f64| {
        curves.iter().flat_map(|(_, curve)| curve).map(of).fold(1., f64::max)
    };
    // An extrapolated lag goes on for much longer, and would squeeze what was measured into a corner.
    let seconds = greatest(&backlog, |point| point.0) * 1.02;

    let mut svg = String::new();
    let image = SVGBackend::with_string(&mut svg, (PANEL.0 + LEGEND_WIDTH, 3 * PANEL.1)).into_drawing_area();
    image.fill(&WHITE)?;
    let panels = image.split_evenly((3, 1));
    for (panel, (title, curves)) in panels.iter().zip(&lags) {
        draw(panel, title, seconds, (1_f64..greatest(curves, |point| point.1) * 2.).log_scale(), curves)?;
    }
    draw(&panels[2], "Backlog, events", seconds, 0_f64..greatest(&backlog, |point| point.1) * 1.05, &backlog)?;
    image.present()?;
    drop((panels, image));
    Ok(svg)
}

fn draw<Y>(
    panel: &DrawingArea<SVGBackend, Shift>,
    title: &str,
    seconds: f64,
    y: Y,
    curves: &[(String, Curve)],
) -> Result<()>
where
    Y: AsRangedCoord<Value = f64, CoordDescType: ValueFormatter<f64>>,
{
    let font = ("sans-serif", 15);
    let (plot, legend) = panel.split_horizontally(PANEL.0);
    let mut chart = ChartBuilder::on(&plot);
    chart.caption(title, ("sans-serif", 18)).margin(10).x_label_area_size(40).y_label_area_size(80);
    let mut chart = chart.build_cartesian_2d(0_f64..seconds, y)?;
    let mut mesh = chart.configure_mesh();
    mesh.max_light_lines(0).bold_line_style(BLACK.mix(0.1)).label_style(font).x_desc("Seconds into the backfill");
    mesh.y_labels(7).y_label_formatter(&|value| rounded(*value)).draw()?;
    let drawn = curves.iter().zip(COLOURS.iter().cycle()).filter(|((_, curve), _)| !curve.is_empty());
    for (y, ((label, curve), colour)) in (45..).step_by(19).zip(drawn) {
        let (style, points) = (colour.stroke_width(2), curve.iter().copied().filter(|(at, _)| *at <= seconds));
        chart.draw_series(LineSeries::new(points, style))?;
        legend.draw(&PathElement::new([(5, y), (25, y)], style))?;
        legend.draw(&Text::new(label.as_str(), (35, y - 6), font))?;
    }
    Ok(())
}
