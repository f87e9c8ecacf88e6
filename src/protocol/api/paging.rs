//! Every list comes in pages: `?limit=N&cursor=C` gives `{"items", "next"}`.

use super::Error;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Keeps a page of nodes, inventories included, to a few megabytes.
const MAX_LIMIT: usize = 1000;
const DEFAULT_LIMIT: usize = 200;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Paging {
    /// The most items that the page may hold.
    #[schemars(range(min = 1, max = MAX_LIMIT), extend("default" = DEFAULT_LIMIT))]
    pub limit: Option<usize>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
}

/// One page of a list.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// The `cursor` of the next page, or null on the last.
    pub next: Option<String>,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("limit must be from 1 to {MAX_LIMIT}")]
pub struct BadLimit;

impl From<BadLimit> for Error {
    fn from(error: BadLimit) -> Self {
        Self::invalid(error)
    }
}

impl Paging {
    pub fn limit(&self) -> Result<usize, BadLimit> {
        match self.limit.unwrap_or(DEFAULT_LIMIT) {
            limit @ 1..=MAX_LIMIT => Ok(limit),
            _ => Err(BadLimit),
        }
    }

    pub fn cursor(&self) -> &str {
        self.cursor.as_deref().unwrap_or_default()
    }

    /// For a list whose cursor is the last `id` that was seen.
    pub fn after_id(&self) -> Result<u64, Error> {
        let id = self.cursor.as_deref().map_or(Ok(0), str::parse);
        id.map_err(|_| Error::invalid("cursor must be the `next` of a page, or an item's id"))
    }

    /// Cuts the page out of a list that may be longer and in any order.
    pub fn cut<T>(
        &self,
        items: impl IntoIterator<Item = T>,
        key: impl Fn(&T) -> String,
    ) -> Result<Page<T>, Error> {
        let limit = self.limit()?;
        let keyed = items.into_iter().map(|item| (key(&item), item));
        let mut rest: Vec<_> = keyed
            .filter(|(key, _)| key.as_str() > self.cursor())
            .collect();
        rest.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(Page::first(rest, limit, |(key, _)| key.clone()).map(|(_, item)| item))
    }
}

impl<T> Page<T> {
    /// The first `limit` of items that are in order. Any more show that a page follows.
    pub fn first(mut items: Vec<T>, limit: usize, key: impl Fn(&T) -> String) -> Self {
        let next = (items.len() > limit).then(|| key(&items[limit - 1]));
        items.truncate(limit);
        Self { items, next }
    }

    pub fn map<U>(self, convert: impl FnMut(T) -> U) -> Page<U> {
        Page {
            items: self.items.into_iter().map(convert).collect(),
            next: self.next,
        }
    }
}
