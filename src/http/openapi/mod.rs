//! A table of routes, from which both a router and its OpenAPI document come.
//! What a route takes and answers is read off the signature of its handler.

mod document;
mod operation;
mod parts;

pub use document::document;
pub use operation::Operation;
pub use parts::{Described, Download, Signature};

use axum::{
    handler::Handler,
    routing::{MethodFilter, MethodRouter, on},
};
use rackd_protocol::api::TokenRole;

pub struct Route<S> {
    pub entry: Entry,
    pub handler: MethodRouter<S>,
}

/// All of a route but its handler.
pub struct Entry {
    pub path: &'static str,
    /// The least that a caller needs.
    pub role: TokenRole,
    pub checks_tag: bool,
    pub may_conflict: bool,
    method: &'static str,
    id: &'static str,
    about: &'static str,
    on_racks: bool,
    cursor_is_id: bool,
    describe: fn(&mut Operation<'_>),
}

impl<S: Clone + Send + Sync + 'static> Route<S> {
    /// `route` is like `GET /v1/nodes/{node}`. Generated clients name a function
    /// after `id`, so it must never change. The first sentence of `about` is the summary.
    pub fn new<H: Handler<T, S> + Signature<T>, T: 'static>(
        role: TokenRole,
        route: &'static str,
        id: &'static str,
        handler: H,
        about: &'static str,
    ) -> Self {
        let (method, path) = route.split_once(' ').expect("a method and a path");
        let filter = match method {
            "GET" => MethodFilter::GET,
            "POST" => MethodFilter::POST,
            "PUT" => MethodFilter::PUT,
            "DELETE" => MethodFilter::DELETE,
            _ => panic!("{route} has a method that the API does not use"),
        };
        Self {
            handler: on(filter, handler),
            entry: Entry {
                path,
                role,
                checks_tag: false,
                may_conflict: false,
                method,
                id,
                about,
                on_racks: false,
                cursor_is_id: false,
                describe: H::describe,
            },
        }
    }

    /// A host that is only a rack serves it too.
    pub fn on_racks(mut self) -> Self {
        self.entry.on_racks = true;
        self
    }

    /// Its handler holds a token to the nodes with its tag. Any other route that needs
    /// more than a viewer refuses such a token.
    pub fn checks_tag(mut self) -> Self {
        self.entry.checks_tag = true;
        self
    }

    /// It only reads, and yet may be refused as things stand.
    pub fn may_conflict(mut self) -> Self {
        self.entry.may_conflict = true;
        self
    }

    /// The cursor of its list is an item's numeric id.
    pub fn cursor_is_id(mut self) -> Self {
        self.entry.cursor_is_id = true;
        self
    }
}
