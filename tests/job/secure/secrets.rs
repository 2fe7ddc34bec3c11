use super::assert_hides;
use crate::harness::*;

#[test]
fn a_misplaced_or_badly_quoted_secret_is_not_repeated() {
    let world = World::without_kafka();
    let (empty, options) = (file(b"\n"), file(b"sasl.password hunter==\n"));
    let (empty, options) = (empty.path().to_str().unwrap(), options.path().to_str().unwrap());
    let cases: [(&[&str], &str); 9] = [
        (&["--database-url", "postgres://pin:a@hunter@127.0.0.1/pin"], "write @ as %40"),
        (&["--database-url", "postgres://pin:a@b/hunter@127.0.0.1/pin"], "write @ as %40"),
        (&["--database-url", "host=127.0.0.1 password=a hunter=b"], "is not of the form"),
        (&["--database-url", "mysql://pin:hunter@127.0.0.1/pin?a=b"], "is not of the form"),
        (
            &["--database-url", "", "--database-url-file", "postgres://pin:hunter@127.0.0.1"],
            "--database-url-file names",
        ),
        (&["--database-url-file", empty], "both --database-url and --database-url-file"),
        (&["--database-password-file", empty], "it is empty"),
        (&["--database-password-file", "/dev/zero"], "over 1 MiB"),
        (&["--brokers", "127.0.0.1:1", "--kafka-options-file", options], "key=value"),
    ];
    for (arguments, expected) in cases {
        let error = world.fails(&[&["status"], arguments].concat());
        assert_contains(&error, expected);
        assert_hides(&error, "hunter");
    }
}
