//! Runs the SQL of `docs/crm.md`, as it stands there.

use std::sync::Barrier;

use postgres::Client;
use uuid::Uuid;

use crate::harness::*;

fn sql(name: &str) -> &'static str {
    sql_block(include_str!("../../docs/crm.md"), name)
}

/// A catalogue with the guide's role.
struct Guide {
    world: World,
    role: String,
}

impl Guide {
    fn new() -> Self {
        let world = World::without_kafka();
        world.import(&parents_and((1..=20).map(|number| object(number, 1))));
        let role = format!("{}_writer", world.name);
        world.sql(&sql("Grants for PIN's CRM").replace("pin_writer", &role));
        Self { world, role }
    }

    fn connect(&self) -> Client {
        let mut client = self.world.connect();
        client.batch_execute(&format!("SET ROLE {}", self.role)).unwrap();
        client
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
    let agents: Vec<_> = (0..4).map(|_| guide.connect()).collect();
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
    let (world, crm) = (&guide.world, &mut guide.connect());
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
    let is_denied = |statement: &str| {
        guide.connect().batch_execute(statement).is_err_and(|error| error.code().unwrap().code() == "42501")
    };
    assert!(is_denied(&update_object(1, "floor = 1")) && is_denied("TABLE sync.log"));
    guide.connect().batch_execute("TABLE analytics.projects; TABLE chessboard.property_objects").unwrap();
}
