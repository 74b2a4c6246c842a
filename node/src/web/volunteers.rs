//! The volunteers' port: their page, and a WebSocket for each tab.

use std::future::ready;

use axum::Router;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::extract::{Path, Query};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use futures::{SinkExt, StreamExt};
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use super::port::{Token, page};
use crate::limits;
use crate::task::{self, Site, script};

#[derive(Deserialize)]
struct Offer {
    name: String,
    slots: u32,
}

pub(super) fn routes(site: Site, token: Token, closed: CancellationToken) -> Router {
    let work = async move |Query(offer), upgrade: WebSocketUpgrade| {
        let upgrade = upgrade.max_message_size(limits::TAB_MESSAGE).max_frame_size(limits::TAB_MESSAGE);
        upgrade.on_upgrade(async move |socket| _ = closed.run_until_cancelled(serve(&site, offer, socket)).await)
    };
    let guarded = Router::new().route("/", get(async || page("volunteer/index.html"))).route("/work", get(work));
    token.guard(guarded).route("/assets/{name}", get(asset))
}

async fn asset(Path(name): Path<String>) -> Response {
    match name.as_str() {
        "harness.js" => ([(header::CONTENT_TYPE, "text/javascript")], script::HARNESS_SOURCE).into_response(),
        "style.css" => page("dashboard/style.css"),
        _ => page(&format!("volunteer/{name}")),
    }
}

async fn serve(site: &Site, Offer { name, slots }: Offer, socket: WebSocket) {
    let (to, from) = socket.split();
    let to = to.with(|text: String| ready(Ok::<_, axum::Error>(Message::text(text))));
    let from = from.take_while(|message| ready(message.is_ok())).filter_map(|message| match message {
        Ok(Message::Text(text)) => ready(Some(text.to_string())),
        _ => ready(None),
    });
    task::serve_tab(site, &name, slots.max(1), from, to).await;
}
