//! The routes under `/v1/site/KIND`. `T` is the kind's spec, or plain JSON.

use super::{Client, Result};
use rackd_model::{Name, plan::Kind};
use rackd_protocol::api::{Changed, Create, Edited, Remove, Replace, Resource, collection};
use reqwest::Method;
use serde::{Serialize, de::DeserializeOwned};

type Change<T> = Result<Changed<Edited<T>>>;

fn all(kind: Kind) -> String {
    format!("/v1/site/{}", collection(kind))
}

impl Client {
    pub fn resources<T: DeserializeOwned>(&self, kind: Kind) -> Result<Vec<Resource<T>>> {
        self.list(&all(kind), &())
    }

    pub fn resource<T: DeserializeOwned>(&self, kind: Kind, id: &Name) -> Result<Resource<T>> {
        self.get(&format!("{}/{id}", all(kind)))
    }

    pub fn create<T: Serialize + DeserializeOwned>(
        &self,
        kind: Kind,
        new: &Create<T>,
    ) -> Change<T> {
        self.send(Method::POST, &all(kind), new)
    }

    pub fn replace<T: Serialize + DeserializeOwned>(
        &self,
        kind: Kind,
        id: &Name,
        new: &Replace<T>,
    ) -> Change<T> {
        self.send(Method::PUT, &format!("{}/{id}", all(kind)), new)
    }

    pub fn remove<T: DeserializeOwned>(&self, kind: Kind, id: &Name, terms: &Remove) -> Change<T> {
        self.send(Method::DELETE, &format!("{}/{id}", all(kind)), terms)
    }
}
