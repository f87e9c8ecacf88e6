//! The console's files, from within the binary. They hold nothing of the site,
//! so they need no token.

use axum::{Router, http::header, routing::get};
use include_dir::{Dir, File, include_dir};

static FILES: Dir<'static> = include_dir!("$CARGO_MANIFEST_DIR/../../console/web");

/// The page at `/`, and each other file under `/console`.
pub(super) fn routes() -> Router {
    files(&FILES).fold(Router::new(), |routes, file| {
        let path = match file.path().to_string_lossy() {
            name if name == "index.html" => "/".to_owned(),
            name => format!("/console/{name}"),
        };
        let headers = [(header::CONTENT_TYPE, media_type(file))];
        routes.route(&path, get(async move || (headers, file.contents())))
    })
}

fn files(dir: &'static Dir<'static>) -> Box<dyn Iterator<Item = &'static File<'static>>> {
    Box::new(dir.files().chain(dir.dirs().flat_map(files)))
}

fn media_type(file: &File<'_>) -> &'static str {
    match file.path().extension().and_then(|it| it.to_str()) {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "application/octet-stream",
    }
}
