//! Reads a connection string, as a URL or as `key=value` pairs.
//!
//! tokio-postgres knows only some of libpq's TLS parameters, so they are taken out here and it gets
//! the rest as written. No error quotes the string, which may hold a password.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;
use regex::Regex;
use tokio_postgres::Config;

const MALFORMED: &str = "it is not of the form postgres://user:password@host:5432/name; \
                         in a password, write @ as %40 and % as %25, or use --database-password-file";
const TLS_KEYS: [&str; 5] = ["sslmode", "sslrootcert", "sslcert", "sslkey", "sslpassword"];

/// With these, a connection whose packets vanish ends after 30 seconds, whether idle or sending.
const DEFAULTS: [&str; 6] = [
    "application_name=talent-sync",
    "connect_timeout=10",
    "keepalives_idle=10",
    "keepalives_interval=5",
    "keepalives_retries=4",
    "tcp_user_timeout=30000",
];

pub type TlsParameters = HashMap<String, String>;

struct Parameter<'a> {
    key: &'a str,
    value: String,
    as_written: &'a str,
}

pub fn parse(text: &str) -> Result<(Config, TlsParameters)> {
    let text = text.trim();
    let is_url = text.starts_with("postgres://") || text.starts_with("postgresql://");
    let (address, parameters) = if is_url { split_url(text) } else { split_pairs(text) }.context(MALFORMED)?;
    let config_with = |parameters: &[&str]| {
        let text = if is_url { format!("{address}?{}", parameters.join("&")) } else { parameters.join(" ") };
        text.parse::<Config>().ok()
    };
    config_with(&[]).context(MALFORMED)?;

    let (mut others, mut tls, mut follows_password) = (DEFAULTS.to_vec(), TlsParameters::new(), false);
    for Parameter { key, value, as_written } in parameters {
        if TLS_KEYS.contains(&key) {
            tls.insert(key.to_owned(), value);
        } else if config_with(&[as_written]).is_some() {
            others.push(as_written);
        } else {
            // What looks like a key may be the rest of a password that needed quotes.
            ensure!(!follows_password && key.chars().all(|c| c.is_ascii_lowercase() || c == '_'), MALFORMED);
            bail!("its parameter {key} is not supported, or has a wrong value");
        }
        follows_password = key.ends_with("password");
    }
    Ok((config_with(&others).context(MALFORMED)?, tls))
}

/// What comes before the query, and the query's parameters.
fn split_url(url: &str) -> Option<(&str, Vec<Parameter<'_>>)> {
    let host_at = url.find('@').map_or(0, |at| at + 1);
    let (address, query) = url.split_at(url[host_at..].find('?').map_or(url.len(), |at| host_at + at));
    // The end of the password would be taken for the host, and shown in errors.
    if address[host_at..].contains('@') {
        return None;
    }
    let pairs = query.trim_start_matches('?').split('&').filter(|pair| !pair.is_empty());
    let parameters = pairs.map(|as_written| {
        let (key, value) = as_written.split_once('=')?;
        Some(Parameter { key, value: percent_decode_str(value).decode_utf8().ok()?.into_owned(), as_written })
    });
    Some((address, parameters.collect::<Option<_>>()?))
}

fn split_pairs(mut text: &str) -> Option<(&str, Vec<Parameter<'_>>)> {
    let pair = Regex::new(r"(?s)^(\w+)\s*=\s*(?:'((?:\\.|[^'\\])*)'|((?:\\.|[^\s\\])+))").expect("a valid pattern");
    let escape = Regex::new(r"(?s)\\(.)").expect("a valid pattern");
    let mut parameters = Vec::new();
    while !text.is_empty() {
        let (as_written, [key, value]) = pair.captures(text)?.extract();
        parameters.push(Parameter { key, value: escape.replace_all(value, "$1").into_owned(), as_written });
        text = text[as_written.len()..].trim_start();
    }
    Some(("", parameters))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_url_and_pairs_say_the_same() {
        let url = parse("postgresql://pin:a?b%20'c@db:6432/crm?sslmode=verify-ca&keepalives_idle=7&sslrootcert=/a%20b");
        let pairs = r"host=db port = 6432 user=pin password='a?b \'c' sslmode=verify-ca dbname=crm sslrootcert=/a\ b keepalives_idle=7";
        let (config, tls) = url.unwrap();
        assert_eq!((config.get_password(), &*tls["sslrootcert"]), (Some(&b"a?b 'c"[..]), "/a b"));
        assert_eq!(config.get_keepalives_idle(), Duration::from_secs(7));
        assert_eq!(config.get_tcp_user_timeout(), Some(&Duration::from_secs(30)));
        assert_eq!((config, tls), parse(pairs).unwrap());
    }

    #[test]
    fn text_inside_a_password_is_not_a_parameter() {
        for text in ["sslmode=require password='x sslmode=disable'", "postgres://u:?sslmode=disable&@h?sslmode=require"]
        {
            assert_eq!(parse(text).unwrap().1["sslmode"], "require");
        }
    }
}
