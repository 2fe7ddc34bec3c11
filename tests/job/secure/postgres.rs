use talent_sync_clients::postgres::Database;

use super::{LOG_EVERYTHING, assert_hides};
use crate::harness::*;

/// Whether the server sees the session as encrypted, or why there is none.
fn is_encrypted(url: &str) -> Result<bool, String> {
    let ask = async {
        let session = url.parse::<Database>()?.with_name("postgres").connect().await?;
        let ssl = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid() AND current_database() = 'postgres'";
        anyhow::Ok(session.query_one(ssl, &[]).await?.get(0))
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(ask).map_err(|error| format!("{error:#}"))
}

#[test]
fn each_sslmode_means_what_it_does_in_libpq() {
    let services = Services::with_tls(&[Service::Postgres]);
    let (port, tls, password) = (services.read("postgres.port"), services.path("tls"), services.read("tls/password"));
    let (ca, other_ca) = (format!("sslrootcert={tls}/ca.crt"), format!("sslrootcert={tls}/other-ca.crt"));
    let client = format!("sslcert={tls}/client.crt sslkey={tls}/client.key");
    // talent_sync may come either way, pin only with TLS, and plain only without.
    let cases = [
        ("talent_sync", "sslmode=disable", Ok(false)),
        ("talent_sync", "sslmode=allow", Ok(false)),
        ("talent_sync", "", Ok(true)),
        ("pin", "sslmode=disable", Err("no encryption")),
        ("pin", "sslmode=allow", Ok(true)),
        ("plain", "sslmode=prefer", Ok(false)),
        ("talent_sync", &format!("sslmode=prefer {other_ca}"), Ok(false)),
        ("pin", "sslmode=require channel_binding=require", Ok(true)),
        ("plain", "sslmode=require", Err("SSL encryption")),
        ("talent_sync", &format!("sslmode=require {other_ca}"), Err("certificate verify failed")),
        ("pin", &format!("sslmode=verify-ca {ca} host=another.test"), Ok(true)),
        ("talent_sync", &format!("sslmode=verify-ca {other_ca}"), Err("certificate verify failed")),
        ("pin", &format!("sslmode=verify-full {ca}"), Ok(true)),
        ("talent_sync", &format!("sslmode=verify-full {ca} host=another.test"), Err("hostname mismatch")),
        ("talent_sync", &format!("sslmode=verify-full {other_ca}"), Err("certificate verify failed")),
        ("talent_sync", "sslrootcert=system", Err("certificate verify failed")),
        ("talent_sync", "sslmode=require sslrootcert=system", Err("needs sslmode=verify-full")),
        ("talent_sync", "sslmode=verify-full", Err("needs sslrootcert")),
        ("talent_sync", "sslrootcert=/no/such.crt", Err("cannot use sslrootcert /no/such.crt")),
        ("talent_sync", "sslmode=verify_full", Err("sslmode must be")),
        ("talent_sync", "sslcrl=revoked.crl", Err("sslcrl is not supported")),
        ("certified", &format!("sslmode=verify-full {ca} {client}"), Ok(true)),
        ("certified", "sslmode=require", Err("requires a valid client certificate")),
        ("certified", &format!("{client} sslkey={tls}/ca.key"), Err("cannot use sslkey")),
        ("pin", "password=wrong", Err("password authentication failed")),
    ];
    for (user, parameters, expected) in cases {
        let pairs = format!("hostaddr=127.0.0.1 port={port} password={password} user={user} {parameters}");
        for url in [format!("postgres://?{}", pairs.replace(' ', "&")), pairs] {
            match (is_encrypted(&url), expected) {
                (Err(error), Err(cause)) => assert_contains(&error, cause),
                (found, expected) => assert_eq!(found, expected.map_err(str::to_owned), "{url}"),
            }
        }
    }
}

#[test]
fn a_server_without_tls_is_refused_from_require_up() {
    let services = Services::new(&[Service::Postgres]);
    let (world, roots) = (World::on(&services), file(b""));
    assert_eq!(is_encrypted(&format!("{}&sslmode=prefer", world.url)), Ok(false));
    for mode in ["require", "verify-ca", "verify-full"] {
        let mut migrate = world.command(&["migrate"]);
        migrate.env("PGSSLMODE", mode).env("PGSSLROOTCERT", roots.path());
        assert_contains(&finish(migrate).failed(), "server does not support TLS");
    }
    assert_eq!(world.sql("SELECT to_regnamespace('sync')"), "-");
}

#[test]
fn the_job_runs_over_tls_with_scram_and_again_after_postgres_crashes() {
    let services = Services::with_tls(&[Service::Postgres]);
    let (world, password) = (World::on(&services), services.read("tls/password"));
    let url = format!("postgres://pin@127.0.0.1:{}/{}", services.read("postgres.port"), world.name);
    let url_file =
        file(format!("{url}?sslmode=verify-full&sslrootcert={}\r\n", services.path("tls/ca.crt")).as_bytes());
    let command = |arguments: &[&str]| {
        let mut command = world.command(arguments);
        command.env_remove("TALENT_SYNC_DATABASE_URL").env("TALENT_SYNC_DATABASE_URL_FILE", url_file.path());
        command.args(["--database-password-file", &services.path("tls/password"), "--log", LOG_EVERYTHING]);
        command
    };
    let job = Job::spawn(command(&["run"]));
    job.wait_for_log("this process is the writer");
    world.kafka().send(&parents_and([object(1, 1)]));
    world.wait_for("SELECT count(*) FROM chessboard.property_objects", "1");
    let encrypted = "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE usename = 'pin'";
    assert_eq!(world.sql(encrypted), "t");
    let status = finish(command(&["status"])).succeeded();
    for output in [status.stdout, status.stderr, job.get("/metrics").1, job.stop().stderr] {
        assert_hides(&output, &password);
    }

    services.halt(Service::Postgres);
    assert_contains(&finish(command(&["status"])).failed(), "cannot connect to Postgres");
    services.start(Service::Postgres);
    world.reconnect();
    assert_eq!(world.object(1, "replica_version"), "1");

    // OpenSSL's own variable stands in for the system's authorities, which a named file replaces.
    let trusting = |roots: &str| {
        let mut status = world.command(&["status", "--database-url", &format!("{url}?sslmode=verify-full")]);
        status
            .env("SSL_CERT_FILE", services.path("tls/ca.crt"))
            .env("PGSSLROOTCERT", roots)
            .env("PGPASSWORD", &password);
        finish(status)
    };
    trusting("system").succeeded();
    assert_contains(&trusting(&services.path("tls/other-ca.crt")).failed(), "certificate verify failed");
}
