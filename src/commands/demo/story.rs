//! What the demo shows. It plays Talent and PIN's CRM, and reads every figure back from Postgres.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde_json::Value;
use talent_sync_clients::postgres::{Params, Session};
use talent_sync_model::id::Id;
use talent_sync_model::kind::Kind;
use talent_sync_model::labels::Label;
use talent_sync_model::letter::Code;
use talent_sync_sinks::messages::Topic;
use talent_sync_sources::generate::{Building, Generator};

use super::past;
use crate::commands::generate::Talent;
use crate::settings::Settings;
use crate::terminal::{say, table};

const OBJECTS: u64 = 5_000;
const LATE_FLATS: u64 = 120;
const ORPHANED_FLATS: u64 = 18;
const NEWS_EVERY: Duration = Duration::from_millis(200);
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Story {
    pub settings: Settings,
    pub session: Session,
    pub seed: u64,
    pub address: SocketAddr,
    /// The console's link.
    pub console: String,
    pub duration: Option<Duration>,
}

impl Story {
    pub async fn tell(self) -> Result<()> {
        let mut talent = Talent::connect(self.settings.kafka()?.context("the demo has brokers")?).await?;
        let mut generator = Generator::new(OBJECTS, self.seed);
        generator.follow_real_clock();
        let mut generator = generator.with_handbook(100);

        let catalogue = past::year(&mut generator)?;
        say!(
            "\n1. Talent sends its handbook and a year in the life of {OBJECTS} flats\n   as {} events, some repeated or out of order.",
            catalogue.len()
        )?;
        talent.send(&catalogue)?;
        let read =
            "SELECT coalesce(sum(next_offset), 0) >= $2::bigint FROM sync.checkpoints WHERE starts_with(topic, $1)";
        self.wait_until(read, &[&self.settings.topic_prefix, &(catalogue.len() as i64)]).await?;
        let projects: Vec<Id> =
            catalogue.iter().filter(|event| event.kind == Kind::Project).map(|event| event.id).collect();
        self.show_aggregates(&projects).await?;

        let Building { project_id, project_name, name, event, flats } = generator.building(LATE_FLATS);
        say!(
            "\n2. {LATE_FLATS} flats of {project_name} come before their building.\n   They wait, and nothing is retried."
        )?;
        talent.send(&flats)?;
        let wait = "FROM sync.waits WHERE parent_id = $1::uuid::text";
        self.wait_until(&format!("SELECT EXISTS (SELECT {wait} AND children = {LATE_FLATS})"), &[&event.id]).await?;
        self.show(&format!("SELECT parent_type, parent_id, state, children::text {wait}"), &[&event.id]).await?;
        self.show_aggregates(&[project_id]).await?;

        let (building_id, sent) = (event.id, Instant::now());
        talent.send(&[event])?;
        self.wait_until(&format!("SELECT state = 'Resolved' {wait}"), &[&building_id]).await?;
        say!(
            "\n3. {name} arrives. {} ms later its flats are rows,\n   and the aggregates have moved.",
            sent.elapsed().as_millis()
        )?;
        self.show_aggregates(&[project_id]).await?;

        say!("\n4. PIN's CRM reserves one of them with a plain UPDATE.\n   The aggregates follow.")?;
        let reserve = "UPDATE chessboard.property_objects SET pin_status = 'Reserved' WHERE id =
                       (SELECT id FROM chessboard.property_objects WHERE building_id = $1 AND status = 'Free' LIMIT 1)";
        self.session.execute(reserve, &[&building_id]).await?;
        let reserved = "SELECT objects_reserved = 1 FROM analytics.project_aggregates WHERE project_id = $1";
        self.wait_until(reserved, &[&project_id]).await?;
        self.show_aggregates(&[project_id]).await?;

        let city = "SELECT city_id, (SELECT replica_version FROM handbook.cities WHERE id = city_id), region_name
                    FROM chessboard.projects WHERE id = $1";
        let city = self.session.query_one(city, &[&project_id]).await?;
        let (city_id, version, name): (i64, i64, String) = (city.get(0), city.get(1), city.get(2));
        say!("\n5. An event of one city gives its region a new name.\n   The projects there follow.")?;
        let name = format!("{name} (новое имя)");
        talent.send(&[generator.rename_region(city_id as u64, version as u64 + 1, &name)])?;
        self.wait_until("SELECT region_name = $2 FROM chessboard.projects WHERE id = $1", &[&project_id, &name])
            .await?;
        let renamed = "SELECT name AS project, country_name, region_name, city_name, currency_code
                       FROM chessboard.projects WHERE city_id = $1 LIMIT 5";
        self.show(renamed, &[&city_id]).await?;

        self.add_everyday_trouble(&mut talent, &mut generator).await?;
        self.show_how_to_query()?;
        // The CRM settles a flat that Talent has sold under its hold, once there was time to see that.
        let release = "UPDATE chessboard.property_objects SET pin_status = NULL WHERE id = ANY(ARRAY(
                           SELECT entity_id::uuid FROM sync.dead_letters
                           WHERE state = 'Open' AND code = $1 AND opened_at < now() - interval '2 minutes'))";
        let started = Instant::now();
        while self.duration.is_none_or(|duration| started.elapsed() < duration) {
            talent.send(&[generator.news()])?;
            self.session.execute(release, &[&Code::HoldConflict.as_str()]).await?;
            tokio::time::sleep(NEWS_EVERY).await;
        }
        Ok(())
    }

    /// For the console to show: holds, flats whose building never comes, and a status that nobody knows.
    async fn add_everyday_trouble(&self, talent: &mut Talent, generator: &mut Generator) -> Result<()> {
        let hold = "UPDATE chessboard.property_objects
                    SET pin_status = CASE WHEN random() < 0.6 THEN 'Reserved' ELSE 'Booked' END
                    WHERE status = 'Free' AND random() < 0.04";
        self.session.execute(hold, &[]).await?;
        let mut flats = generator.building(ORPHANED_FLATS).flats;
        let mut strange: Value = serde_json::from_str(&flats[0].json)?;
        strange["payload"]["status"] = "on_auction".into();
        flats[0].json = strange.to_string();
        talent.send(&flats)
    }

    fn show_how_to_query(&self) -> Result<()> {
        let (brokers, prefix) = (self.settings.brokers.as_deref().unwrap_or_default(), &self.settings.topic_prefix);
        say!("\nPrices now keep changing and flats keep selling. Watch them in the console:\n\n  {}", self.console)?;
        say!("\nOr look in another terminal:\n")?;
        say!("  {} -c 'TABLE analytics.project_aggregates'", self.settings.database()?.psql_command())?;
        say!("  kcat -C -b {brokers} -t {prefix}{}", Topic::PriceChanged.name())?;
        say!("  curl -G http://{}/api/v1/handbook/cities --data-urlencode search=орел", self.address)?;
        say!("  curl http://{}/metrics", self.address)?;
        if self.duration.is_none() {
            say!("\nCtrl-C stops the demo.")?;
        }
        Ok(())
    }

    async fn wait_until(&self, condition: &str, params: Params<'_>) -> Result<()> {
        let started = Instant::now();
        while !self.session.query_one(condition, params).await?.get::<_, bool>(0) {
            if started.elapsed() > PATIENCE {
                bail!("the job has not committed the demo's events; see `talent-sync status`");
            }
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        Ok(())
    }

    async fn show_aggregates(&self, projects: &[Id]) -> Result<()> {
        let select = "SELECT p.name AS project, objects_total::text AS total, objects_free::text AS free,
                             objects_reserved::text AS reserved, objects_sold::text AS sold,
                             min_price::text, avg_price_per_m2::text AS per_m2
                      FROM analytics.project_aggregates a JOIN chessboard.projects p ON p.id = a.project_id
                      WHERE p.id = ANY($1) ORDER BY a.objects_total DESC LIMIT 5";
        self.show(select, &[&projects]).await
    }

    async fn show(&self, select: &str, params: Params<'_>) -> Result<()> {
        let statement = self.session.prepare(select).await?;
        let header: Vec<_> = statement.columns().iter().map(|column| column.name()).collect();
        let rows = self.session.query(select, params).await?;
        let cells = |row: tokio_postgres::Row| {
            (0..row.len()).map(move |at| row.get::<_, Option<String>>(at).unwrap_or_default())
        };
        say!()?;
        Ok(table(&header, rows.into_iter().map(cells)).lines().try_for_each(|line| say!("  {line}"))?)
    }
}
