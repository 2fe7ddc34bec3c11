//! Queries as a BI tool sends them: as text, planned each time, with every row fetched.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use postgres::{Client, NoTls, SimpleQueryMessage};

use crate::{percentile, print_spread};

const GUIDE: &str = include_str!("../../docs/analytics.md");
const PROJECT_READS: usize = 2_000;
const LEVEL_READS: usize = 51;
const SLOW_RUNS: usize = 5;

/// Each level's key and condition. `o` is an object and `p` its project.
const LEVELS: [(&str, &str, &str); 7] = [
    ("project", "o.project_id", "true"),
    ("project_room", "o.project_id, o.rooms", "true"),
    ("building", "o.building_id", "true"),
    ("developer", "p.developer_id, o.currency_id", "true"),
    ("city_developer", "p.city_id, p.developer_id, o.currency_id", "p.city_id IS NOT NULL"),
    ("city", "p.city_id, o.currency_id", "p.city_id IS NOT NULL"),
    ("region", "p.region_id, o.currency_id", "p.region_id IS NOT NULL"),
];

/// The median is left out, as its sort would only make the `GROUP BY` slower.
const MEASURES: [(&str, &str); 12] = [
    ("objects_total", "count(*)"),
    ("objects_free", "count(*) FILTER (WHERE o.status = 'Free')"),
    ("objects_reserved", "count(*) FILTER (WHERE o.status = 'Reserved')"),
    ("objects_booked", "count(*) FILTER (WHERE o.status = 'Booked')"),
    ("objects_sold", "count(*) FILTER (WHERE o.status = 'Sold')"),
    ("objects_hidden", "count(*) FILTER (WHERE o.status = 'Hidden')"),
    ("min_price", "min(price) FILTER (WHERE o.status = 'Free')"),
    ("max_price", "max(price) FILTER (WHERE o.status = 'Free')"),
    ("min_area", "min(total_area) FILTER (WHERE o.status = 'Free')"),
    ("max_area", "max(total_area) FILTER (WHERE o.status = 'Free')"),
    (
        "avg_price_per_m2",
        "round((sum(price) FILTER (WHERE o.status = 'Free' AND total_area > 0))::numeric(50, 20)
               / sum(total_area) FILTER (WHERE o.status = 'Free' AND total_area > 0 AND price > 0), 2)",
    ),
    (
        "sell_through",
        "round(count(*) FILTER (WHERE o.status = 'Sold')::numeric / nullif(count(*) FILTER (WHERE o.status <> 'Hidden'), 0), 4)",
    ),
];

pub fn measure(url: &str) -> Result<()> {
    let client = &mut Client::connect(url, NoTls).context("cannot connect to the database")?;
    client.batch_execute("VACUUM ANALYZE")?;
    let size = "SELECT format('%s objects, %s prices, %s sales', (SELECT count(*) FROM analytics.flats),
                              (SELECT count(*) FROM analytics.price_history), (SELECT count(*) FROM analytics.sales))";
    println!("{}", client.query_one(size, &[])?.get::<_, &str>(0));
    one_project(client)?;
    questions(client)?;
    levels(client)
}

fn one_project(client: &mut Client) -> Result<()> {
    let projects = client.query("SELECT id::text FROM chessboard.projects", &[])?;
    ensure!(!projects.is_empty(), "the database has no projects");
    for relation in ["project_aggregates", "projects"] {
        let mut times = Vec::new();
        for id in projects.iter().map(|row| row.get::<_, &str>(0)).cycle().take(PROJECT_READS) {
            let (time, rows) = run(client, &format!("SELECT * FROM analytics.{relation} WHERE project_id = '{id}'"))?;
            ensure!(rows.len() == 1, "project {id} has {} rows in {relation}", rows.len());
            times.push(time);
        }
        print_spread(&format!("One project from {relation}"), &mut times);
    }
    Ok(())
}

fn questions(client: &mut Client) -> Result<()> {
    for block in GUIDE.split_once("## Questions").context("the guide has no questions")?.1.split("```sql\n-- ").skip(1)
    {
        let (name, sql) = block.split("```").next().and_then(|block| block.split_once('\n')).context("a bare block")?;
        let (time, rows) = median(client, sql, SLOW_RUNS)?;
        println!("{name:<44}median {time:.1} ms, {} rows", rows.len());
    }
    Ok(())
}

fn levels(client: &mut Client) -> Result<()> {
    // The `GROUP BY` gets all the memory that it wants, and the better of its times with and without JIT.
    client.batch_execute("SET work_mem = '256MB'")?;
    let [names, formulas] =
        [MEASURES.map(|measure| measure.0), MEASURES.map(|measure| measure.1)].map(|all| all.join(", "));
    for (level, key, condition) in LEVELS {
        let own_key = key.replace("o.", "").replace("p.", "");
        let read = format!("SELECT {own_key}, {names} FROM analytics.{level}_aggregates WHERE objects_total > 0");
        let (kept_time, kept) = median(client, &read, LEVEL_READS)?;
        let group_by = format!(
            "SELECT {key}, {formulas} FROM chessboard.property_objects o
             LEFT JOIN chessboard.projects p ON p.id = o.project_id WHERE {condition} GROUP BY {key}"
        );
        let mut time = f64::INFINITY;
        for jit in ["on", "off"] {
            client.batch_execute(&format!("SET jit = {jit}"))?;
            let (this_time, computed) = median(client, &group_by, SLOW_RUNS)?;
            ensure!(!kept.is_empty() && kept == computed, "{level}_aggregates is empty, or differs from its GROUP BY");
            time = time.min(this_time);
        }
        let (name, ratio) = (format!("All {} rows of {level}_aggregates", kept.len()), time / kept_time);
        println!("{name:<44}median {kept_time:.2} ms; its GROUP BY {time:.0} ms, {ratio:.0} times as long");
    }
    Ok(())
}

type Rows = Vec<Vec<Option<String>>>;

/// In milliseconds, after one run that warms the caches and gives the rows.
fn median(client: &mut Client, sql: &str, runs: usize) -> Result<(f64, Rows)> {
    let (_, mut rows) = run(client, sql)?;
    rows.sort();
    let mut times = (0..runs).map(|_| Ok(run(client, sql)?.0)).collect::<Result<Vec<_>>>()?;
    Ok((percentile(&mut times, 50), rows))
}

fn run(client: &mut Client, sql: &str) -> Result<(Duration, Rows)> {
    let started = Instant::now();
    let messages = client.simple_query(sql).with_context(|| sql.to_owned())?;
    let time = started.elapsed();
    let cells = |message| match message {
        SimpleQueryMessage::Row(row) => Some((0..row.len()).map(|at| row.get(at).map(str::to_owned)).collect()),
        _ => None,
    };
    Ok((time, messages.into_iter().filter_map(cells).collect()))
}
