//! HTTP clients that talk to the address they are given, and to no other.

use std::net::IpAddr;

use reqwest::{Client, ClientBuilder, Url, redirect};

pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

pub fn client_for(url: &Url) -> ClientBuilder {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds much faster")]
    let _already_installed = rustls::crypto::ring::default_provider().install_default();
    let client = Client::builder()
        .user_agent(concat!("talent-sync/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none());
    // A proxy from the environment could read and alter plain HTTP, and has a loopback of its own.
    match url.scheme() {
        "http" => client.no_proxy().tls_certs_only([]),
        _ if is_loopback(url) => client.no_proxy(),
        _ => client,
    }
}
