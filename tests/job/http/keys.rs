//! Where the keys come from.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::{Arc, Mutex};

use jsonwebtoken::Algorithm::{self, ES256, EdDSA, RS256};
use jsonwebtoken::jwk::Jwk;

use super::*;

struct KeyPair {
    id: &'static str,
    algorithm: Algorithm,
    private_pem: String,
    private: EncodingKey,
}

fn openssl(arguments: &[&str]) -> String {
    let mut command = Command::new("openssl");
    command.args(arguments);
    finish(command).succeeded().stdout
}

impl KeyPair {
    fn new(id: &'static str, algorithm: Algorithm) -> Self {
        let (kind, read): (&[_], fn(&[u8]) -> _) = match algorithm {
            RS256 => (&["RSA"], EncodingKey::from_rsa_pem),
            ES256 => (&["EC", "-pkeyopt", "ec_paramgen_curve:P-256"], EncodingKey::from_ec_pem),
            _ => (&["ED25519"], EncodingKey::from_ed_pem),
        };
        let private_pem = openssl(&[&["genpkey", "-algorithm"], kind].concat());
        Self { id, algorithm, private: read(private_pem.as_bytes()).unwrap(), private_pem }
    }

    fn public_pem(&self) -> String {
        openssl(&["pkey", "-pubout", "-in", file(self.private_pem.as_bytes()).path().to_str().unwrap()])
    }

    fn jwk(&self) -> Value {
        let mut jwk = json!(Jwk::from_encoding_key(&self.private, self.algorithm).unwrap());
        jwk["kid"] = json!(self.id);
        jwk
    }

    fn token(&self) -> String {
        let header = Header { kid: Some(self.id.into()), ..Header::new(self.algorithm) };
        jsonwebtoken::encode(&header, &claims(json!({})), &self.private).unwrap()
    }
}

/// Stands in for an issuer's JWKS endpoint. With no keys it answers 500.
#[derive(Default)]
struct Issuer {
    keys: Option<Value>,
    requests: u64,
}

impl Issuer {
    fn start() -> (Arc<Mutex<Self>>, String) {
        let (issuer, listener) = (Arc::<Mutex<Self>>::default(), TcpListener::bind("127.0.0.1:0").unwrap());
        let (url, shared) = (format!("http://{}/jwks?key=hunter2", listener.local_addr().unwrap()), issuer.clone());
        std::thread::spawn(move || {
            for mut socket in listener.incoming().flatten() {
                BufReader::new(&socket).lines().map_while(Result::ok).find(String::is_empty);
                let mut issuer = shared.lock().unwrap();
                issuer.requests += 1;
                let (status, body) = (if issuer.keys.is_some() { 200 } else { 500 }, json!({"keys": issuer.keys}));
                _ = write!(socket, "HTTP/1.1 {status} X\r\nConnection: close\r\n\r\n{body}");
            }
        });
        (issuer, url)
    }
}

fn trusting(world: &World, flag: &str, value: &str) -> Job {
    world.start(&[&[flag, value], &PARTIES[..]].concat())
}

fn status(job: &Job, token: &str) -> u16 {
    call_as(job, Some(token), "POST", RESOLVE, b"{}").0
}

#[test]
fn a_jwks_follows_rotation_and_outlasts_its_issuers_outage() {
    let (world, (issuer, url)) = (World::without_kafka(), Issuer::start());
    let (old, new) = (KeyPair::new("old", RS256), KeyPair::new("new", ES256));
    let (old_token, new_token) = (old.token(), new.token());
    let job = trusting(&world, "--jwks-url", &url);
    assert_eq!((status(&job, &old_token), job.get("/api/v1/handbook/cities").0), (503, 200));

    let strange = json!({"kty": "AKP", "alg": "ML-DSA-44", "kid": "future"});
    issuer.lock().unwrap().keys = Some(json!([strange, old.jwk()]));
    assert_eq!((status(&job, &old_token), status(&job, &new_token)), (200, 401));
    assert_eq!(status(&job, &KeyPair::new("old", RS256).token()), 401);

    issuer.lock().unwrap().keys = Some(json!([new.jwk()]));
    assert_eq!((status(&job, &new_token), status(&job, &old_token)), (200, 401));

    let (started, before) = (std::time::Instant::now(), issuer.lock().unwrap().requests);
    issuer.lock().unwrap().keys = None;
    std::thread::scope(|threads| {
        for _ in 0..30 {
            threads.spawn(|| assert_eq!(status(&job, &old_token), 503));
        }
    });
    assert!(issuer.lock().unwrap().requests - before <= started.elapsed().as_secs() / 2 + 1);
    assert_eq!(status(&job, &new_token), 200);
    let log = job.stop().stderr;
    assert!(log.contains("cannot read the JWKS") && !log.contains("hunter2"), "{log}");
}

#[test]
fn a_jwks_file_may_change_and_only_its_public_signing_keys_count() {
    let (world, key) = (World::without_kafka(), KeyPair::new("one", ES256));
    let shared = Jwk::from_encoding_key(&EncodingKey::from_secret(SECRET.as_bytes()).unwrap(), Algorithm::HS256);
    let mut for_encryption = key.jwk();
    for_encryption["use"] = json!("enc");
    let jwks = file(json!({"keys": [shared.unwrap(), for_encryption]}).to_string().as_bytes());
    let job = trusting(&world, "--jwks-file", jwks.path().to_str().unwrap());
    assert_eq!((status(&job, &token(json!({}))), status(&job, &key.token())), (401, 401));
    std::fs::write(&jwks, json!({"keys": [key.jwk()]}).to_string()).unwrap();
    assert_eq!(status(&job, &key.token()), 200);
}

#[test]
fn a_public_key_or_a_secret_comes_from_a_setting_or_a_file() {
    let world = World::without_kafka();
    for (algorithm, is_in_file) in [(RS256, true), (ES256, false), (EdDSA, true)] {
        let key = KeyPair::new("any", algorithm);
        let (pem, pem_file) = (key.public_pem(), file(key.public_pem().as_bytes()));
        let job = match is_in_file {
            true => trusting(&world, "--jwt-public-key-file", pem_file.path().to_str().unwrap()),
            false => trusting(&world, "--jwt-public-key", &pem),
        };
        assert_eq!((status(&job, &key.token()), status(&job, &KeyPair::new("any", algorithm).token())), (200, 401));
        assert_eq!(status(&job, &signed_with(pem.as_bytes(), json!({}))), 401, "a public key is no secret");
    }
    let secret = file(format!("{SECRET}\r\n").as_bytes());
    let job = trusting(&world, "--jwt-secret-file", secret.path().to_str().unwrap());
    assert_eq!(status(&job, &token(json!({}))), 200);
}

#[test]
fn unsafe_or_broken_key_settings_stop_the_start_and_print_no_secret() {
    let (world, key) = (World::without_kafka(), KeyPair::new("any", ES256));
    let not_keys = file(b"hunter2");
    for (arguments, cause) in [
        (&["--jwt-secret", "hunter2"][..], "at least 32 bytes"),
        (&["--jwt-secret", &key.public_pem()], "not a shared secret"),
        (&["--jwt-public-key", &key.private_pem], "give its public key"),
        (&["--jwt-public-key", "hunter2"], "public key in PEM"),
        (&["--jwt-secret-file", "/no/hunter2"], "No such file"),
        (&["--jwks-file", not_keys.path().to_str().unwrap()], "not JSON"),
        (&["--jwks-url", "hunter2"], "not a URL"),
        (&["--jwks-url", &Issuer::start().1.replace("http:", "ftp:")], "https://"),
        (&["--jwt-secret", SECRET, "--jwks-file", "keys.json"], "both set"),
    ] {
        let message = world.fails(&[&["run"], arguments, &PARTIES].concat());
        assert_contains(&message, cause);
        assert_contains(&message, arguments[0]);
        assert!(!message.contains("hunter2") && !message.contains("BEGIN"), "{message}");
    }
    assert_contains(&world.fails(&["run", "--jwt-secret", SECRET, "--jwt-issuer", "pin"]), "--jwt-audience");
}
