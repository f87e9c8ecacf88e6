//! Requests to NetBox's REST API. Every URL is made here from the site's `url`: no link
//! in an answer and no redirect is followed, so the token goes to no other host.

use crate::Region;
use axum::http::{HeaderValue, Method, StatusCode, header};
use rackd_fetch::{read_body, root_cause, web};
use rackd_model::{NetBox, Secret, Site, Span, WebAddress, limits, printable};
use rackd_protocol::api::{Error, NetBoxPlan};
use reqwest::Url;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use std::{
    fmt::Display,
    sync::Arc,
    time::{Duration, Instant},
};

/// For all of one request. A full page of interfaces takes NetBox seconds.
const TIMEOUT: Duration = Duration::from_secs(60);
/// NetBox's usual `MAX_PAGE_SIZE`. It may give fewer.
const PAGE_ITEMS: usize = 1000;
/// How often a page is asked for that is empty in spite of its count.
const PAGE_TRIES: usize = 3;
const ANSWER_BYTES: usize = 32 << 20;
/// Of what NetBox says against a request.
const SHOWN_CHARS: usize = 300;

pub(super) type Query = Vec<(String, String)>;

pub(super) fn pair(key: &str, value: impl Display) -> (String, String) {
    (key.to_owned(), value.to_string())
}

pub(super) struct Api {
    /// It ends in `/api/`.
    root: String,
    authorization: HeaderValue,
    client: reqwest::Client,
    deadline: Instant,
    pub settings: NetBox,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    /// It understood the request, and has changed nothing.
    #[error("NetBox refuses this: {0}")]
    Refused(String),
    #[error("{0}")]
    Failed(String),
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Refused(_) => Self::conflict(fault),
            Fault::Failed(_) => Self::unavailable(fault),
        }
    }
}

#[derive(Deserialize)]
struct Page {
    /// Of all that follow the page before. NetBox counts before it lists, so it is off by
    /// what others have added or deleted in between.
    count: usize,
    results: Vec<Value>,
}

#[derive(Deserialize)]
pub(super) struct Object {
    pub id: u64,
}

impl Api {
    /// With the site that it was made from.
    pub(super) async fn of(region: &Arc<Region>) -> Result<(Self, Site), Error> {
        let (site, mut secrets) = region
            .read(|tx| {
                let site = tx.site()?;
                let secrets = tx.secrets(site.netbox.iter().map(|it| &it.token.secret))?;
                Ok((site, secrets))
            })
            .await?;
        let Some(settings) = site.netbox.clone() else {
            let message = "the site has no [netbox]; add one with a url and a token";
            return Err(Error::conflict(message));
        };
        let name = &settings.token.secret;
        let Some(token) = secrets.remove(name) else {
            return Err(Error::conflict(format!(
                "the secret {name} does not exist; give NetBox's token to `rackctl secret set {name}`"
            )));
        };
        // It reads the system's CAs.
        let made = tokio::task::spawn_blocking(move || Self::new(settings, &token));
        Ok((made.await.map_err(Error::internal)??, site))
    }

    fn new(settings: NetBox, token: &Secret) -> Result<Self, Error> {
        let address: WebAddress = settings.url.parse().map_err(Error::internal)?;
        let path = address.path.trim_end_matches('/');
        let path = path.strip_suffix("/api").unwrap_or(path);
        let roots = (settings.ca.as_ref()).map(|file| file.certificates().unwrap_or_default());
        let authorization = authorization(token.expose()).ok_or_else(|| {
            let name = &settings.token.secret;
            Error::conflict(format!("the secret {name} is not a token; set it again"))
        })?;
        Ok(Self {
            root: format!("{address}{path}/api/"),
            authorization,
            client: (web(roots).timeout(TIMEOUT).build()).map_err(Error::internal)?,
            deadline: Instant::now() + NetBoxPlan::WITHIN,
            settings,
        })
    }

    /// Every object that `query` selects, by id, with these `fields`.
    ///
    /// Each page is asked for as the ids above the last one. With offsets, a deletion
    /// between two pages would hide an object, and its node would be pruned.
    pub(super) async fn list<T: DeserializeOwned>(
        &self,
        path: &str,
        query: Query,
        fields: &str,
    ) -> Result<Vec<T>, Fault> {
        let (mut all, mut last) = (Vec::new(), 0);
        loop {
            let mut query = query.clone();
            query.extend([pair("id__gt", last), pair("fields", fields)]);
            let Page { count, results } = self.page(path, query, PAGE_ITEMS).await?;
            if all.len().saturating_add(count) > limits::REGION_NODES {
                let limit = limits::REGION_NODES;
                return Err(Fault::Failed(format!(
                    "NetBox's {path} has more than the limit of {limit} objects for this request"
                )));
            }
            let is_last = results.len() == count;
            for object in results {
                let id = object["id"].as_u64().filter(|id| *id > last);
                last = id.ok_or_else(|| strange(path, "its pages are out of order"))?;
                all.push(T::deserialize(object).map_err(|_| strange(path, "a field is wrong"))?);
            }
            if is_last {
                return Ok(all);
            }
        }
    }

    /// The lowest id of those that `query` selects.
    pub(super) async fn first(&self, path: &str, mut query: Query) -> Result<Option<u64>, Fault> {
        query.push(pair("fields", "id"));
        let page = self.page(path, query, 1).await?;
        let id = |object: &Value| object["id"].as_u64().ok_or(strange(path, "it has no id"));
        page.results.first().map(id).transpose()
    }

    async fn page(&self, path: &str, mut query: Query, limit: usize) -> Result<Page, Fault> {
        query.extend([pair("ordering", "id"), pair("limit", limit)]);
        for _ in 0..PAGE_TRIES {
            let body = self.send(Method::GET, path, query.clone(), None).await?;
            let page: Page = parse(path, &body)?;
            if page.count == 0 || !page.results.is_empty() {
                return Ok(page);
            }
        }
        Err(strange(path, "its list does not match its count"))
    }

    /// Returns the new object's id.
    pub(super) async fn create(&self, path: &str, body: Value) -> Result<u64, Fault> {
        let answer = (self.send(Method::POST, path, Vec::new(), Some(body))).await?;
        Ok(parse::<Object>(path, &answer)?.id)
    }

    pub(super) async fn change(&self, path: &str, id: u64, body: Value) -> Result<(), Fault> {
        let path = format!("{path}/{id}");
        let answer = (self.send(Method::PATCH, &path, Vec::new(), Some(body))).await?;
        parse::<Object>(&path, &answer).map(drop)
    }

    pub(super) async fn delete(&self, path: &str, id: u64) -> Result<(), Fault> {
        let path = format!("{path}/{id}");
        let answer = self.send(Method::DELETE, &path, Vec::new(), None).await;
        answer.map(drop)
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        query: Query,
        body: Option<Value>,
    ) -> Result<Vec<u8>, Fault> {
        if Instant::now() > self.deadline {
            let limit = Span(NetBoxPlan::WITHIN);
            return Err(Fault::Failed(format!("NetBox took over {limit} in all")));
        }
        let mut url = Url::parse(&format!("{}{path}/", self.root))
            .map_err(|error| Fault::Failed(format!("NetBox's url is wrong: {error}")))?;
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        let mut request = (self.client.request(method.clone(), url))
            .header(header::AUTHORIZATION, self.authorization.clone())
            .header(header::ACCEPT, "application/json");
        if let Some(body) = body {
            request =
                (request.header(header::CONTENT_TYPE, "application/json")).body(body.to_string());
        }
        let broken = |cause: String| {
            let (root, cause) = (&self.root, printable(&cause, SHOWN_CHARS));
            Fault::Failed(format!("cannot reach NetBox at {root}: {cause}"))
        };
        let answer = request
            .send()
            .await
            .map_err(|error| match error.is_timeout() {
                true => broken(format!("it did not answer within {}", Span(TIMEOUT))),
                false => broken(root_cause(&error).to_string()),
            })?;
        let (status, is_netbox) = (
            answer.status(),
            answer.headers().contains_key("api-version"),
        );
        let body = read_body(answer, ANSWER_BYTES).await;
        let body = body.map_err(|error| broken(error.to_string()))?;
        let was_gone = method == Method::DELETE && status == StatusCode::NOT_FOUND && is_netbox;
        if status.is_success() || was_gone {
            return Ok(body.into());
        }
        // Only NetBox's own words are shown, so that this is no way to read other servers.
        let said = serde_json::from_slice::<Value>(&body).ok();
        let said = said.filter(|_| is_netbox).map(|it| it.to_string());
        let said = printable(&said.unwrap_or_default(), SHOWN_CHARS);
        let advice = match status.as_u16() {
            400 if is_netbox => return Err(Fault::Refused(said)),
            401 | 403 => "check the token, and what it may do",
            300..=399 => "no redirect is followed, so put the final address in url",
            400 | 404 => "check url",
            _ => "try again later",
        };
        let answered = format!(
            "NetBox answered {} to {method} {path} {said}",
            status.as_u16()
        );
        Err(Fault::Failed(format!("{}; {advice}", answered.trim_end())))
    }
}

/// NetBox shows a new token with its scheme in front, which people copy too.
fn authorization(secret: &str) -> Option<HeaderValue> {
    let token = match secret.split_whitespace().collect::<Vec<_>>()[..] {
        [token] | ["Bearer" | "Token", token] => token,
        _ => return None,
    };
    let scheme = match token.starts_with(NetBox::TOKEN_PREFIX) {
        true => "Bearer",
        false => "Token",
    };
    let mut value = HeaderValue::from_str(&format!("{scheme} {token}")).ok()?;
    value.set_sensitive(true);
    Some(value)
}

fn parse<T: DeserializeOwned>(path: &str, body: &[u8]) -> Result<T, Fault> {
    serde_json::from_slice(body).map_err(|_| strange(path, "check url"))
}

fn strange(path: &str, why: &str) -> Fault {
    Fault::Failed(format!("the answer for {path} is not NetBox's; {why}"))
}
