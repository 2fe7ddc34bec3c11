use std::net::{TcpListener, TcpStream};
use std::process::Command;

use postgres::{Client, Config, NoTls};
use tempfile::NamedTempFile;

use crate::harness::*;

/// PgBouncer in front of a world's database.
struct Pooler {
    url: String,
    _running: (Job, NamedTempFile, TcpListener),
}

impl Pooler {
    fn start(world: &World, settings: &str) -> Self {
        let (server, (port, claim)) = (world.url.parse::<Config>().unwrap(), free_ports());
        let (name, user, server_port) = (&world.name, server.get_user().unwrap(), server.get_ports()[0]);
        let config = format!(
            "[databases]\n{name} = host=127.0.0.1 port={server_port} user={user}\n[pgbouncer]\n\
             listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n{settings}\n"
        );
        let (config, mut command) = (file(config.as_bytes()), Command::new("pgbouncer"));
        if nix::unistd::Uid::effective().is_root() {
            command.args(["-u", "nobody"]);
        }
        command.arg(config.path());
        let process = Job::spawn(command);
        eventually(|| TcpStream::connect(("127.0.0.1", port)));
        Self { url: format!("postgres://{user}@127.0.0.1:{port}/{name}"), _running: (process, config, claim) }
    }
}

#[test]
fn pgbouncer_in_transaction_mode_is_refused_before_anything_is_left_behind() {
    let world = World::without_kafka();
    for settings in ["transaction", "transaction\nserver_round_robin = 1", "statement"] {
        let pooler = Pooler::start(&world, &format!("pool_mode = {settings}"));
        // A pool that is in use has several server connections to choose from.
        let mut others = [(); 2].map(|()| Client::connect(&pooler.url, NoTls).unwrap());
        for sql in ["BEGIN", "COMMIT"].iter().filter(|_| settings != "statement") {
            others.iter_mut().for_each(|other| other.batch_execute(sql).unwrap());
        }
        for command in ["run", "migrate", "status"] {
            assert_contains(&world.fails(&[command, "--database-url", &pooler.url]), "set pool_mode = session");
        }
        let locks = "SELECT count(*) FROM pg_locks JOIN pg_database d ON d.oid = database
                     WHERE locktype = 'advisory' AND datname = current_database()";
        assert_eq!(world.sql(&format!("SELECT to_regnamespace('sync'), ({locks})")), "- 0");
    }
}

#[test]
fn pgbouncer_in_session_mode_carries_the_job_and_its_standby() {
    let world = World::new();
    let pooler = Pooler::start(&world, "pool_mode = session");
    let writer = world.start(&["--database-url", &pooler.url]);
    let standby = Job::spawn(world.command(&["run", "--database-url", &pooler.url]));
    standby.wait_for_log("standby");
    world.kafka().send(&parents_and([object(1, 1)]));
    world.wait_for("SELECT count(*) FROM chessboard.property_objects", "1");

    drop(writer);
    standby.wait_for_log("this process is the writer");
    world.pin(1, "pin_status = 'Booked'");
    world.wait_for("SELECT objects_booked FROM analytics.project_aggregates", "1");
    standby.stop();
    assert_eq!(fields(&world.kafka().read(STATUSES), &["newStatus"]), ["Booked"]);
}
