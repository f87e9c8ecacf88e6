//! What each argument and each answer of a handler adds to the document. A
//! handler with a part that is not [`Described`] does not compile as a route.

use super::Operation;
use crate::{Input, Listing, Optional, Params, Segment};
use axum::{
    Extension, Json,
    body::Body,
    extract::State,
    http::header,
    response::{IntoResponse, Response},
};
use rackd_protocol::api::{Error, Paging};
use schemars::JsonSchema;
use serde_json::json;

const JSON: &str = "application/json";
const BYTES: &str = "application/octet-stream";

pub trait Described {
    fn describe(operation: &mut Operation<'_>);
}

/// A handler. `T` is what axum's `Handler` has: a marker, and the arguments.
pub trait Signature<T> {
    fn describe(operation: &mut Operation<'_>);
}

macro_rules! signature {
    ($($argument:ident)+) => {
        impl<Function, Answer, Marker, $($argument: Described),+> Signature<(Marker, $($argument),+)> for Function
        where
            Function: FnOnce($($argument),+) -> Answer,
            Answer: Future<Output: Described>,
        {
            fn describe(operation: &mut Operation<'_>) {
                $($argument::describe(operation);)+
                <Answer::Output as Described>::describe(operation);
            }
        }
    };
}

signature!(A);
signature!(A B);
signature!(A B C);
signature!(A B C D);
signature!(A B C D E);

impl<T> Described for State<T> {
    fn describe(_: &mut Operation<'_>) {}
}

impl<T> Described for Extension<T> {
    fn describe(_: &mut Operation<'_>) {}
}

impl<T: JsonSchema> Described for Segment<T> {
    fn describe(operation: &mut Operation<'_>) {
        let schema = operation.input::<T>();
        operation.segment(schema);
    }
}

impl<T: JsonSchema> Described for Params<T> {
    fn describe(operation: &mut Operation<'_>) {
        operation.query(T::json_schema);
    }
}

impl<F: JsonSchema> Described for Listing<F> {
    fn describe(operation: &mut Operation<'_>) {
        operation.query(F::json_schema);
        operation.query(Paging::json_schema);
    }
}

impl<T: JsonSchema> Described for Input<T> {
    fn describe(operation: &mut Operation<'_>) {
        let schema = operation.input::<T>();
        operation.body(JSON, schema, true);
    }
}

impl<T: JsonSchema> Described for Optional<T> {
    fn describe(operation: &mut Operation<'_>) {
        let schema = operation.input::<Option<T>>();
        operation.body(JSON, schema, false);
    }
}

impl Described for Body {
    fn describe(operation: &mut Operation<'_>) {
        let schema = json!({ "type": "string", "format": "binary" });
        operation.body(BYTES, schema, false);
    }
}

impl<T: JsonSchema> Described for Json<T> {
    fn describe(operation: &mut Operation<'_>) {
        let schema = operation.output::<T>();
        operation.answer(JSON, schema);
    }
}

impl<T: Described> Described for Result<T, Error> {
    fn describe(operation: &mut Operation<'_>) {
        T::describe(operation);
    }
}

/// An answer of bytes, which nothing on the way may keep.
pub struct Download(pub Body);

impl IntoResponse for Download {
    fn into_response(self) -> Response {
        let headers = [
            (header::CONTENT_TYPE, BYTES),
            (header::CACHE_CONTROL, "no-store"),
        ];
        (headers, self.0).into_response()
    }
}

impl Described for Download {
    fn describe(operation: &mut Operation<'_>) {
        operation.answer(BYTES, json!({ "type": "string", "format": "binary" }));
    }
}
