use super::{LOG_EVERYTHING, assert_hides};
use crate::harness::*;

/// One test, as a broker takes seconds to start.
#[test]
fn kafka_works_over_tls_with_scram_and_names_a_wrong_password_or_certificate() {
    let services = Services::with_tls(&[Service::Kafka]);
    let (world, password) = (World::on(&services), services.read("tls/password"));
    let options = format!(
        "# Written on Windows\r\nsecurity.protocol=SASL_SSL\r\nssl.ca.location={}\r\n\r\n\
         sasl.mechanism=SCRAM-SHA-512\r\nsasl.username = pin\r\nsasl.password={password}\r\n",
        services.path("tls/ca.crt")
    );
    let (options, port) = (file(options.as_bytes()), services.read("kafka-tls.port"));
    let run = |arguments: &[&str]| {
        let mut command = world.command(&[&["run", "--until-caught-up"], arguments].concat());
        command.env("TALENT_SYNC_BROKERS", format!("127.0.0.1:{port}"));
        command.env("TALENT_SYNC_KAFKA_OPTIONS_FILE", options.path());
        Job::spawn(command)
    };

    world.kafka().send(&parents_and([object(1, 1)]));
    let log = run(&["--log", LOG_EVERYTHING, "-X", "debug=all"]).wait().succeeded().stderr;
    assert_contains(&log, "SCRAM-SHA-512");
    assert_hides(&log, &password);
    assert_eq!(fields(&world.kafka().read(UPSERTED), &["replicaVersion"]), ["1"]);

    let refusals = [
        (run(&["-X", "sasl.password=hunter2"]), "Authentication failed"),
        (run(&["-X", &format!("ssl.ca.location={}", services.path("tls/other-ca.crt"))]), "certificate verify failed"),
        (
            run(&["--brokers", &format!("localhost:{port}"), "-X", "broker.address.family=v4"]),
            "certificate verify failed",
        ),
        (run(&["-X", "ssl.ca.location=/no/such.crt"]), "ssl.ca.location"),
        (run(&["-X", "security.protocol=plaintext"]), "security.protocol"),
    ];
    for (job, cause) in refusals {
        let error = job.wait().failed();
        assert_contains(&error, cause);
        [&password, "hunter2"].iter().for_each(|secret| assert_hides(&error, secret));
    }
}
