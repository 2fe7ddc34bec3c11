//! Runs the SQL of `docs/crm.md`, as it stands there.

use std::sync::Barrier;

use postgres::Client;
use uuid::Uuid;

use crate::harness::*;

/// The guide's block that starts with this comment.
fn sql(name: &str) -> &'static str {
    let guide = include_str!("../../docs/crm.md");
    let start = guide.find(&format!("```sql\n-- {name}\n")).unwrap_or_else(|| panic!("no block {name}"));
    guide[start..].split("```").nth(1).unwrap().strip_prefix("sql").unwrap()
}

/// A catalogue with the guide's roles, which belong to the whole server and so get unique names.
struct Guide {
    world: World,
}

impl Guide {
    fn new() -> Self {
        let world = World::without_kafka();
        world.import(&parents_and((1..=20).map(|number| object(number, 1))));
        let guide = Self { world };
        for block in ["Grants for PIN's CRM", "Grants for an analyst"] {
            guide.world.sql(
                &sql(block).replace("pin_writer", &guide.role("writer")).replace("pin_analyst", &guide.role("analyst")),
            );
        }
        guide
    }

    fn role(&self, name: &str) -> String {
        format!("{}_{name}", self.world.name)
    }

    fn connect_as(&self, role: &str) -> Client {
        let mut client = self.world.connect();
        client.batch_execute(&format!("SET ROLE {}", self.role(role))).unwrap();
        client
    }
}

impl Drop for Guide {
    fn drop(&mut self) {
        let roles = format!("{}, {}", self.role("writer"), self.role("analyst"));
        _ = self.world.connect().batch_execute(&format!("DROP OWNED BY {roles}; DROP ROLE {roles}"));
    }
}

type Ticket = chrono::DateTime<chrono::Utc>;

fn flat(number: u32) -> Uuid {
    id(OBJECT, number).parse().unwrap()
}

fn hold(client: &mut Client, number: u32) -> Option<Ticket> {
    client.query_opt(sql("Hold"), &[&flat(number)]).unwrap().map(|row| row.get(0))
}

fn go_on(client: &mut Client, step: &str, number: u32, ticket: Ticket) -> bool {
    client.execute(sql(step), &[&flat(number), &ticket]).unwrap() == 1
}

#[test]
fn of_agents_who_race_for_a_flat_exactly_one_wins() {
    let (guide, start) = (Guide::new(), Barrier::new(4));
    let agents: Vec<_> = (0..4).map(|_| guide.connect_as("writer")).collect();
    let mut won: Vec<u32> = std::thread::scope(|scope| {
        let race = |mut agent: Client| {
            let start = &start;
            scope.spawn(move || {
                (1..=20).filter(|number| (start.wait(), hold(&mut agent, *number)).1.is_some()).collect::<Vec<_>>()
            })
        };
        agents.into_iter().map(race).collect::<Vec<_>>().into_iter().flat_map(|agent| agent.join().unwrap()).collect()
    });
    won.sort();
    assert_eq!(won, (1..=20).collect::<Vec<_>>());
}

#[test]
fn only_the_holder_books_sells_or_releases_and_not_over_talents_sale() {
    let guide = Guide::new();
    let (world, crm) = (&guide.world, &mut guide.connect_as("writer"));
    let lapsed = hold(crm, 1).unwrap();
    assert!(go_on(crm, "Release", 1, lapsed));
    let ticket = hold(crm, 1).unwrap();
    assert!(!go_on(crm, "Book", 1, lapsed) && !go_on(crm, "Sell", 1, lapsed) && !go_on(crm, "Release", 1, lapsed));
    assert!(go_on(crm, "Book", 1, ticket) && go_on(crm, "Sell", 1, ticket) && !go_on(crm, "Release", 1, ticket));
    assert_eq!((world.object(1, "status"), hold(crm, 1)), ("Sold".into(), None));
    assert_eq!(
        (crm.execute(sql("Cancel a sale"), &[&flat(1)]).unwrap(), world.object(1, "status")),
        (1, "Free".into())
    );

    let ticket = hold(crm, 2).unwrap();
    world.import(&[object(2, 2).with("status", "sold"), object(3, 2).with("status", "hidden")]);
    assert!(!go_on(crm, "Book", 2, ticket) && !go_on(crm, "Sell", 2, ticket) && go_on(crm, "Release", 2, ticket));
    assert_eq!((world.object(2, "status"), hold(crm, 2), hold(crm, 3)), ("Sold".into(), None, None));

    assert!(hold(crm, 4).and(hold(crm, 5)).is_some());
    world.pin(4, "hold_expires_at = now() - interval '1 second'");
    assert_eq!(crm.execute(sql("Release lapsed holds"), &[]).unwrap(), 1);
    crm.execute(sql("Set a local price"), &[&flat(4), &"95.50"]).unwrap();
    crm.batch_execute(sql("Add a developer")).unwrap();
    world.settle();
    assert_eq!((world.object(4, "status, price"), world.object(5, "status")), ("Free 95.50".into(), "Reserved".into()));
    world.assert_aggregates_match_rows();
}

#[test]
fn the_grants_allow_no_more_than_they_say() {
    let guide = Guide::new();
    let is_denied = |role, statement: &str| {
        guide.connect_as(role).batch_execute(statement).is_err_and(|error| error.code().unwrap().code() == "42501")
    };
    assert!(is_denied("writer", &update_object(1, "floor = 1")) && is_denied("writer", "TABLE sync.log"));
    assert!(
        is_denied("analyst", &update_object(1, "description = 'x'")) && is_denied("analyst", "TABLE sync.dead_letters")
    );
    assert!(is_denied("analyst", "SELECT legal_info FROM chessboard.projects"));
    let report =
        "SELECT p.name, a.* FROM analytics.project_aggregates a JOIN chessboard.projects p ON p.id = a.project_id;
                  TABLE chessboard.property_objects";
    guide.connect_as("analyst").batch_execute(report).unwrap();
}
