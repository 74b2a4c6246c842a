//! What both HTTP ports share: bounded connections, the token and `Origin` checks, and the pages' files.

use std::collections::VecDeque;
use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;
use std::time::Duration;

use axum::extract::{Query, Request, State};
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use serde::Deserialize;
use tokio::net::TcpListener;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::AbortOnDropHandle;

use crate::api::Error;
use crate::limits;

/// Bytes in a request's headers, and how long they may take.
const HEADERS: usize = 64 << 10;
const PATIENCE: Duration = Duration::from_secs(30);

/// The token is in a page's address, and no page may be framed by another site.
const POLICY: [(HeaderName, &str); 4] = [
    (header::REFERRER_POLICY, "same-origin"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::X_FRAME_OPTIONS, "SAMEORIGIN"),
    (header::CACHE_CONTROL, "no-store"),
];

#[derive(rust_embed::Embed)]
#[folder = "node/src/web/pages"]
struct Pages;

#[derive(Clone, Copy)]
pub(super) struct Token([u8; 16]);

impl Token {
    pub fn random() -> Self {
        Self(rand::random())
    }

    pub fn link(self, address: SocketAddr) -> String {
        format!("http://{address}/?token={self}")
    }

    /// BLAKE3's type compares in constant time.
    fn is(self, text: &str) -> bool {
        blake3::hash(text.as_bytes()) == blake3::hash(self.to_string().as_bytes())
    }

    /// Lets only requests that hold the token, and come from no other site, through to `routes`.
    pub fn guard(self, routes: Router) -> Router {
        routes.route_layer(middleware::from_fn_with_state(self, check))
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl FromStr for Token {
    type Err = hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text.trim()).map(Self)
    }
}

#[derive(Deserialize)]
struct Shown {
    token: Option<String>,
}

async fn check(
    State(token): State<Token>,
    Query(shown): Query<Shown>,
    headers: HeaderMap,
    request: Request,
    next: Next,
) -> Response {
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let is_own = |origin: &str| origin.split_once("://").is_some_and(|(_, host)| Some(host) == text(header::HOST));
    if !text(header::ORIGIN).is_none_or(is_own) {
        return refusal(StatusCode::FORBIDDEN, "the request comes from another site");
    }
    let bearer = text(header::AUTHORIZATION).and_then(|value| value.strip_prefix("Bearer "));
    if !bearer.or(shown.token.as_deref()).is_some_and(|shown| token.is(shown)) {
        return refusal(StatusCode::UNAUTHORIZED, "this link is not valid; `mr-node dashboard` prints the current one");
    }
    next.run(request).await
}

pub(super) fn refusal(status: StatusCode, error: impl ToString) -> Response {
    (status, Json(serde_json::json!({"error": error.to_string()}))).into_response()
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status = match self {
            Self::Refused(_) | Self::Failed(_) => StatusCode::BAD_REQUEST,
            Self::Unavailable(_) | Self::Disconnected => StatusCode::SERVICE_UNAVAILABLE,
        };
        refusal(status, self)
    }
}

/// One of the files under `pages/`.
pub(super) fn page(path: &str) -> Response {
    let kind = match path.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",

        _ => "text/javascript; charset=utf-8",
    };
    match Pages::get(path) {
        Some(file) => ([(header::CONTENT_TYPE, kind)], file.data).into_response(),
        None => refusal(StatusCode::NOT_FOUND, "there is no such file"),
    }
}

/// A port that is being served. Its connections end with it.
pub(super) struct Port {
    accepting: AbortOnDropHandle<()>,
    _open: DropGuard,
}

impl Port {
    /// `routes` is given what tells it that the port has closed.
    pub fn open(listener: TcpListener, routes: impl FnOnce(CancellationToken) -> Router) -> Self {
        let closed = CancellationToken::new();
        let routes =
            routes(closed.clone()).layer(middleware::map_response(async |response: Response| (POLICY, response)));
        Self { accepting: AbortOnDropHandle::new(tokio::spawn(accept(listener, routes))), _open: closed.drop_guard() }
    }

    /// Returns once its number is free again.
    pub async fn close(self) {
        self.accepting.abort();
        let _aborted = self.accepting.await;
    }
}

async fn accept(listener: TcpListener, routes: Router) {
    let (mut http, mut connections) = (http1::Builder::new(), VecDeque::<AbortOnDropHandle<_>>::new());
    http.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(HEADERS);
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let _ = socket.set_nodelay(true);
        // The oldest makes way, so that silent connections keep nobody out.
        connections.retain(|connection| !connection.is_finished());
        connections.drain(..(connections.len() + 1).saturating_sub(limits::HTTP_CONNECTIONS));
        let connection = http.serve_connection(TokioIo::new(socket), TowerToHyperService::new(routes.clone()));
        connections.push_back(AbortOnDropHandle::new(tokio::spawn(connection.with_upgrades())));
    }
}
