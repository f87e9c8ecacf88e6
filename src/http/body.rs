//! Reads a request's JSON body. A refusal names the field that is wrong in its
//! `problems`, so that a form can mark it.

use super::strict::Strict;
use rackd_model::{Problem, printable};
use rackd_protocol::api::Error;
use serde::de::DeserializeOwned;
use serde_path_to_error::{Path, Segment};

/// A key, and serde's quotation of a value, may be as long as the body.
const KEY_CHARS: usize = 200;
const MESSAGE_CHARS: usize = 1000;

const WRONG: &str = "the request's body is wrong";

pub(crate) fn parse_body<T: DeserializeOwned>(body: &[u8]) -> Result<T, Error> {
    let mut reader = serde_json::Deserializer::from_slice(body);
    let value =
        serde_path_to_error::deserialize(Strict(&mut reader)).map_err(|error| {
            match error.inner().is_data() {
                true => misfit(error.path(), error.inner()),
                false => malformed(error.inner()),
            }
        })?;
    reader.end().map_err(|error| malformed(&error))?;
    Ok(value)
}

/// What is not JSON has no fields, only lines and columns.
fn malformed(error: &serde_json::Error) -> Error {
    Error::invalid(format!("{WRONG}: {error}"))
}

fn misfit(path: &Path, error: &serde_json::Error) -> Error {
    let text = error.to_string();
    let place = format!(" at line {} column {}", error.line(), error.column());
    let text = text.strip_suffix(&place).unwrap_or(&text);
    let (message, fix) = explain(text);
    let [message, fix] = [message, &fix].map(|it| printable(it, MESSAGE_CHARS));
    let mut problem = Problem::new(&[], message, fix);
    problem
        .path
        .extend(path.iter().map_while(|step| match step {
            Segment::Seq { index } => Some(index.to_string()),
            Segment::Map { key } | Segment::Enum { variant: key } => {
                Some(printable(key, KEY_CHARS))
            }
            Segment::Unknown => None,
        }));
    // serde finds these two out at the object around the field.
    let named = ["missing field `", "duplicate field `"].map(|start| text.strip_prefix(start));
    let field = named.into_iter().flatten().next();
    (problem.path).extend(field.map(|rest| rest.trim_end_matches('`').to_owned()));
    let message = format!("{WRONG}: {problem}");
    Error {
        problems: vec![problem],
        ..Error::invalid(message)
    }
}

/// Splits an error into what is wrong and its fix. serde keeps only an error's text.
fn explain(text: &str) -> (&str, String) {
    const FOUR_NUMBERS: &str = "write four numbers from 0 to 255, like 10.0.0.5";
    // That of `Problem::invalid`, whose quotation may hold anything.
    let own = (text.rfind("\" is not ").filter(|_| text.starts_with('"')))
        .and_then(|at| Some(at + text[at..].find(": ")?));
    if let Some(end) = own {
        (&text[..end], text[end + 2..].to_owned())
    } else if text == "invalid IPv4 address syntax" {
        ("this is not an IPv4 address", FOUR_NUMBERS.to_owned())
    } else if text.contains(", expected struct ") {
        (text, "send a JSON object".to_owned())
    } else if text.starts_with("missing field") {
        (text, "add it".to_owned())
    } else {
        (text, "`rackctl schema api` says what it takes".to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rackd_protocol::api::{Accept, Declare};

    fn refusal<T: DeserializeOwned>(body: &str) -> Error {
        parse_body::<T>(body.as_bytes()).err().unwrap()
    }

    #[test]
    fn a_refusal_names_the_field_and_its_fix() {
        for (fields, path, message, fix) in [
            (
                r#""nodes":[],"ip":"10.77.1.300""#,
                "ip",
                "not an IPv4",
                "0 to 255",
            ),
            (
                r#""nodes":[],"name":"a: b""#,
                "name",
                r#""a: b" is not"#,
                "letters",
            ),
            (r#""nodes":["a",7]"#, "nodes.1", "integer `7`", "schema"),
            (r#""nodes":[],"rol":"x""#, "rol", "unknown field", "schema"),
            (r#""nodes":[],"nodes":[]"#, "nodes", "duplicate", "schema"),
            ("", "nodes", "missing", "add it"),
        ] {
            let error = refusal::<Accept>(&format!("{{{fields}}}"));
            let [problem] = error.problems.as_slice() else {
                panic!("{error:?}")
            };
            assert_eq!(problem.path.join("."), path);
            assert!(problem.message.contains(message), "{problem:?}");
            assert!(problem.fix.contains(fix), "{problem:?}");
            assert_eq!(error.message, format!("{WRONG}: {problem}"));
            assert!(!error.message.contains("column"), "{error}");
        }
        let deep = refusal::<Declare>(r#"{"nodes":[{"spec":{"mac":"52:54"}}]}"#);
        assert_eq!(deep.problems[0].path, ["nodes", "0", "spec", "mac"]);
    }

    #[test]
    fn what_is_not_json_gets_a_column_and_a_long_key_is_cut() {
        for body in [r#"{"nodes":[}"#, r#"{"nodes":[]} x"#] {
            let error = refusal::<Accept>(body);
            assert!(error.problems.is_empty() && error.message.contains("line 1 column"));
        }
        let error = refusal::<Accept>(&format!(r#"{{"{}":1}}"#, "k".repeat(100_000)));
        assert!(error.message.len() < 3 * MESSAGE_CHARS);
    }
}
