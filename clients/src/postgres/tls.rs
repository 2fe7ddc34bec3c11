//! libpq's `sslmode` and certificate parameters, on OpenSSL.

use std::error::Error;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use openssl::pkey::PKey;
use openssl::ssl::{ConnectConfiguration, SslConnector, SslMethod, SslVerifyMode, SslVersion};
use openssl::x509::store::X509StoreBuilder;
use postgres_openssl::{TlsConnector, TlsStream};
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::tls::{MakeTlsConnect, TlsConnect};
use tokio_postgres::{Client, Config, Socket};

use super::parameters::TlsParameters;

pub type Connection = tokio_postgres::Connection<Socket, TlsStream<Socket>>;

#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
enum Mode {
    #[default]
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Clone)]
enum Roots {
    System,
    File(PathBuf),
}

/// The default is no TLS.
#[derive(Clone, Default)]
pub struct Tls {
    mode: Mode,
    /// With any, the server's certificate is checked in every mode.
    roots: Option<Roots>,
    certificate_and_key: Option<(PathBuf, PathBuf)>,
    key_password: String,
}

impl Tls {
    /// What `parameters` lack comes from libpq's variables, and then from its files in `~/.postgresql`.
    pub fn new(parameters: &TlsParameters) -> Result<Self> {
        let get = |key: &str| {
            let variable = || std::env::var(format!("PG{}", key.to_uppercase())).ok();
            parameters.get(key).cloned().or_else(variable).filter(|value| !value.is_empty())
        };
        let file = |key: &str, usual_name: &str| {
            let usual =
                || Some(std::env::home_dir()?.join(".postgresql").join(usual_name)).filter(|path| path.exists());
            get(key).map(PathBuf::from).or_else(usual)
        };
        let roots = file("sslrootcert", "root.crt");
        let roots = roots.map(|path| if path == Path::new("system") { Roots::System } else { Roots::File(path) });
        let trusts_system = matches!(roots, Some(Roots::System));
        let mode = match get("sslmode").as_deref().unwrap_or(if trusts_system { "verify-full" } else { "prefer" }) {
            "disable" => Mode::Disable,
            "allow" => Mode::Allow,
            "prefer" => Mode::Prefer,
            "require" => Mode::Require,
            "verify-ca" => Mode::VerifyCa,
            "verify-full" => Mode::VerifyFull,
            _ => bail!("sslmode must be disable, allow, prefer, require, verify-ca or verify-full"),
        };
        ensure!(
            mode == Mode::VerifyFull || !trusts_system,
            "sslrootcert=system needs sslmode=verify-full, as anyone can get a certificate from a public authority"
        );
        ensure!(
            mode < Mode::VerifyCa || roots.is_some(),
            "this sslmode needs sslrootcert: the file of the server's certificate authority, or `system`"
        );
        let certificate_and_key = file("sslcert", "postgresql.crt")
            .map(|certificate| Some((certificate, file("sslkey", "postgresql.key")?)))
            .map(|pair| pair.context("sslcert needs sslkey"))
            .transpose()?;
        Ok(Self { mode, roots, certificate_and_key, key_password: get("sslpassword").unwrap_or_default() })
    }

    pub async fn connect(&self, config: &Config) -> Result<(Client, Connection)> {
        let attempt = async |mode| config.clone().ssl_mode(mode).connect(self.clone()).await;
        let (first, second) = match self.mode {
            Mode::Disable => (SslMode::Disable, None),
            Mode::Allow => (SslMode::Disable, Some((SslMode::Require, "with TLS"))),
            Mode::Prefer => (SslMode::Prefer, Some((SslMode::Disable, "without TLS"))),
            Mode::Require | Mode::VerifyCa | Mode::VerifyFull => (SslMode::Require, None),
        };
        match (attempt(first).await, second) {
            (Err(error), Some((second, how))) if self.may_succeed_the_other_way(&error) => {
                attempt(second).await.with_context(|| format!("{:#}; then {how}", anyhow::Error::new(error)))
            }
            (result, _) => Ok(result?),
        }
    }

    /// An outage or a wrong password is no reason to give up encryption.
    fn may_succeed_the_other_way(&self, error: &tokio_postgres::Error) -> bool {
        match error.code() {
            Some(code) => self.mode == Mode::Allow || *code == SqlState::INVALID_AUTHORIZATION_SPECIFICATION,
            None => anyhow::Chain::new(error).any(|cause| cause.is::<openssl::ssl::Error>()),
        }
    }

    fn configure(&self) -> Result<ConnectConfiguration> {
        let unusable = |key: &str, path: &Path| format!("cannot use {key} {}", path.display());
        let mut builder = SslConnector::builder(SslMethod::tls_client())?;
        builder.set_min_proto_version(Some(SslVersion::TLS1_2))?;
        postgres_openssl::set_postgresql_alpn(&mut builder)?;
        match &self.roots {
            None => builder.set_verify(SslVerifyMode::NONE),
            Some(Roots::System) => {}
            Some(Roots::File(path)) => {
                // The builder starts with the system's authorities.
                builder.set_cert_store(X509StoreBuilder::new()?.build());
                builder.set_ca_file(path).with_context(|| unusable("sslrootcert", path))?;
            }
        }
        if let Some((certificate, key)) = &self.certificate_and_key {
            builder.set_certificate_chain_file(certificate).with_context(|| unusable("sslcert", certificate))?;
            let mut set_key = || {
                let key = PKey::private_key_from_pem_passphrase(&std::fs::read(key)?, self.key_password.as_bytes())?;
                anyhow::Ok(builder.set_private_key(&key)?)
            };
            set_key().with_context(|| unusable("sslkey", key))?;
        }
        Ok(builder.build().configure()?.verify_hostname(self.mode == Mode::VerifyFull))
    }
}

/// Reads the certificates only once the server has agreed to TLS. So a plain connection does not
/// pay for that, and renewed files need no restart.
pub struct Handshake {
    tls: Tls,
    host: String,
}

impl MakeTlsConnect<Socket> for Tls {
    type Stream = TlsStream<Socket>;
    type TlsConnect = Handshake;
    type Error = std::convert::Infallible;

    fn make_tls_connect(&mut self, host: &str) -> Result<Handshake, Self::Error> {
        Ok(Handshake { tls: self.clone(), host: host.to_owned() })
    }
}

impl TlsConnect<Socket> for Handshake {
    type Stream = TlsStream<Socket>;
    type Error = Box<dyn Error + Send + Sync>;
    type Future = BoxFuture<'static, Result<Self::Stream, Self::Error>>;

    fn connect(self, socket: Socket) -> Self::Future {
        async move { TlsConnector::new(self.tls.configure()?, &self.host).connect(socket).await }.boxed()
    }
}
